# Table I: DCCDN with MobileNetV2 and DualNorm.
_BASE_: dccdn_mobilenetv2.yml
model:
  name: dccdn_mobilenetv2_dualnorm
data:
  save_dir: log/dccdn_mobilenetv2_dualnorm
