# What the DCCDN paper's experiments share. It does not state the batch size or the augmentation.
model:
  name: baseline_resnet50
data:
  sources: [cuhk02, cuhk03, market1501, dukemtmcreid, cuhksysu]
  targets: [viper, prid, grid, ilids]
  combineall: True
  height: 256
  width: 128
  transforms: [random_flip, random_crop]
loss:
  softmax:
    label_smooth: False
train:
  optim: sgd
  lr: 0.05
  staged_lr: True  # The paper does not say which layers have its rate. Here the backbone has a tenth of it.
  new_layers: [head, classifier]
  weight_decay: 0.0005
  batch_size: 64
  max_epoch: 70
  lr_scheduler: single_step
  stepsize: [40]
  gamma: 0.1
sgd:
  momentum: 0.9
test:
  dist_metric: cosine
dg:
  dccd:
    beta: 0.3
    gamma: 0.25
    eps: 0.1  # Not in the paper, whose covariances are singular.
  adversary:
    loss: reverse_gradient
    weight: 1.0
    ramp: False
