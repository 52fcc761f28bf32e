# The first stage keeps ImageNet's weights.
_BASE_: 00_reference.yml
dg:
  train:
    frozen_stages: 1
