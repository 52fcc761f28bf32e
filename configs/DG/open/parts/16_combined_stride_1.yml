# Blur, GeM and the frozen stage together, with a last stride of 1.
_BASE_: 05_blur.yml
dg:
  model:
    last_stride: 1
    pooling: gem
  train:
    frozen_stages: 1
