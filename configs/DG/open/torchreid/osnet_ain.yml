# torchreid's im_osnet_ain_x1_0_softmax_256x128_amsgrad_cosine recipe on the open protocol, its epochs cut to take as
# long as best.yml. It starts from random weights. For ImageNet's, set model.pretrained True and train.fixbase_epoch 10.
_BASE_: ../../base/open.yml
model:
  name: osnet_ain_x1_0
  pretrained: False
data:
  transforms: [random_flip, color_jitter]
  save_dir: log/open_torchreid_osnet_ain
train:
  optim: amsgrad
  lr: 0.0015
  batch_size: 64
  max_epoch: 100
  lr_scheduler: cosine
test:
  dist_metric: cosine
dg:
  train:
    steps_per_epoch: 25
