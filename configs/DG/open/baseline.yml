# The plain baseline on the open protocol, which the other configs here build on.
_BASE_: ../base/open.yml
model:
  name: baseline_resnet18
data:
  transforms: [random_flip, random_crop]
  save_dir: log/open_baseline
train:
  optim: sgd
  lr: 0.3
  staged_lr: True
  new_layers: [head, classifier]
  base_lr_mult: 0.1
  batch_size: 64
  max_epoch: 4
  lr_scheduler: one_cycle
  print_freq: 50
sgd:
  nesterov: True
test:
  dist_metric: cosine
