# The recipe on CLIP's ViT-B/16, with the last six blocks trained.
_BASE_: best.yml
model:
  name: striped_clip_b16
data:
  save_dir: log/open_clip
train:
  lr: 0.001  # At 0.005, the identity loss stays at chance for over 100 steps.
  base_lr_mult: 0.04
  max_epoch: 2
dg:
  model:
    last_stride: 2
    instance_norm: 0
    pooling: average
  train:
    frozen_stages: 2
    losses: [prototype_memory]
  prototype_memory:
    temperature: 0.05
