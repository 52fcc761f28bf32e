# The best ResNet-18 recipe, which trains within an hour on two cores with bfloat16. The files in `parts` measure its choices.
_BASE_: baseline.yml
model:
  name: striped_resnet18
data:
  transforms: [random_flip, always_crop, random_light, random_blur]
  save_dir: log/open_best
train:
  optim: adamw
  lr: 0.005
  weight_decay: 0.05
  batch_size: 32
  max_epoch: 10
dg:
  model:
    last_stride: 1
    instance_norm: 2
    pooling: gem
  train:
    frozen_stages: 1
  test:
    flip: True
