# Table I: DCCDN with MobileNetV2.
_BASE_: base/dccdn.yml
model:
  name: dccdn_mobilenetv2
data:
  save_dir: log/dccdn_mobilenetv2
train:
  lr: 0.1
  max_epoch: 100
dg:
  model:
    neck_stage: 3
  test:
    do_test: exact
