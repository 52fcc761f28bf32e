# torchreid's im_r50_softmax_256x128_amsgrad recipe on the open protocol, its epochs cut to take as long as best.yml.
_BASE_: ../../base/open.yml
model:
  name: resnet50_fc512
data:
  transforms: [random_flip]
  save_dir: log/open_torchreid_resnet50
train:
  optim: amsgrad
  lr: 0.0003
  batch_size: 32
  max_epoch: 60
  fixbase_epoch: 5
  lr_scheduler: single_step
  stepsize: [20]
dg:
  train:
    steps_per_epoch: 48
