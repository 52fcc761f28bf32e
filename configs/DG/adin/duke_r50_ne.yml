# Table 1: ResNet-50 with negative entropy.
_BASE_: duke_dual_cane.yml
model:
  name: baseline_resnet50
data:
  save_dir: log/adin_duke_r50_ne
dg:
  adin:
    loss: negative_entropy
