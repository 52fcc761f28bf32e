# No color augmentation.
_BASE_: 00_reference.yml
data:
  transforms: [random_flip, always_crop]
