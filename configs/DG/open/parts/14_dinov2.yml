# DINOv2-S, for one epoch.
_BASE_: 00_reference.yml
model:
  name: striped_dinov2_s14
data:
  height: 112
  width: 56
train:
  base_lr_mult: 0.02
  max_epoch: 1
dg:
  model:
    instance_norm: 0
  train:
    frozen_stages: 1
