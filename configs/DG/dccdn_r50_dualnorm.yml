# Table I: DCCDN with ResNet-50 and DualNorm.
_BASE_: dccdn_r50.yml
model:
  name: dccdn_resnet50_dualnorm
data:
  save_dir: log/dccdn_r50_dualnorm
dg:
  test:
    do_test: exact
