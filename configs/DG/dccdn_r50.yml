# DCCDN with ResNet-50 on the paper's protocol, with one-pass do-test. dccdn/table2_full.yml has the exact form.
_BASE_: base/dccdn.yml
model:
  name: dccdn_resnet50
data:
  save_dir: log/dccdn_r50
