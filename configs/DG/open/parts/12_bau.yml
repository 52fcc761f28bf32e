# Alignment and uniformity between a weak and a strong view.
_BASE_: 00_reference.yml
data:
  transforms: [random_flip, always_crop]
dg:
  train:
    losses: [alignment, uniformity]
    strong_transforms: [random_light, random_blur, random_erase]
