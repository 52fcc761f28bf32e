# What ADIN's experiments share, from its supplement and its authors' code. The rounds' settings are ours.
model:
  name: dualbranch_resnet50
data:
  height: 384
  width: 128
  transforms: [random_flip, always_crop]
loss:
  softmax:
    label_smooth: False
train:
  optim: sgd
  lr: 0.1
  staged_lr: True
  new_layers: [head, classifier]
  base_lr_mult: 0.1
  weight_decay: 0.0005
  batch_size: 64
  max_epoch: 60
  stepsize: [40]
sgd:
  nesterov: True
test:
  dist_metric: cosine
dg:
  engine: adin
  test:
    flip: True
