# DCCDN on generated data: three sites to train on, and one unseen. Nothing is downloaded.
model:
  name: dccdn_tiny
  pretrained: False
data:
  sources: [demo_street, demo_station, demo_mall]
  targets: [demo_unseen]
  height: 64
  width: 32
  transforms: [random_flip, random_crop]
  save_dir: log/demo
train:
  optim: sgd
  lr: 0.1
  batch_size: 64
  max_epoch: 8
  lr_scheduler: one_cycle
sgd:
  nesterov: True
test:
  dist_metric: cosine
dg:
  model:
    neck_stage: 1
  dccd:
    separate_bn: True
