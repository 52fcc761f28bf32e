# Blur as well.
_BASE_: 00_reference.yml
data:
  transforms: [random_flip, always_crop, random_light, random_blur]
