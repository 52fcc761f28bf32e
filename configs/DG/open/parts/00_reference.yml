# What each other file here changes in one way. It is scored on a source left out of training, not on the four targets.
_BASE_: ../baseline.yml
model:
  name: striped_resnet18
data:
  sources: [cuhk01.csv, cuhk03_pair1.csv]
  targets: [market_one.csv]  # benchmarks/left_out.py writes it.
  transforms: [random_flip, always_crop, random_light]
  save_dir: log/open_part
train:
  optim: adamw
  lr: 0.005
  weight_decay: 0.05
  batch_size: 32
  max_epoch: 2
dg:
  model:
    instance_norm: 2
