# Table 2: ResNet-50 with no adversary.
_BASE_: msmt17_dual_cane.yml
model:
  name: baseline_resnet50
data:
  save_dir: log/adin_msmt17_r50_none
dg:
  engine: baseline
