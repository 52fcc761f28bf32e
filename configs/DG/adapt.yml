# Adapts model.load_weights to the unlabeled data.sources. Each epoch is a round. `dg-reid adapt` runs this config.
data:
  sources: []
  targets: []
  transforms: [random_flip, always_crop]
  save_dir: log/adapted
sampler:
  train_sampler: CrossCameraSampler
  num_instances: 2
train:
  optim: adamw
  lr: 0.0007
  weight_decay: 0.05
  batch_size: 32
  max_epoch: 5
  lr_scheduler: one_cycle
  print_freq: 50
test:
  dist_metric: cosine
dg:
  engine: adapt
  train:
    steps_per_epoch: 340
