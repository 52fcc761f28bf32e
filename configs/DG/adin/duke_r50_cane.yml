# Table 1: ResNet-50 with CaNE.
_BASE_: duke_dual_cane.yml
model:
  name: baseline_resnet50
data:
  save_dir: log/adin_duke_r50_cane
