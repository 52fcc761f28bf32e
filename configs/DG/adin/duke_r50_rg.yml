# Table 1: ResNet-50 with reverse gradient.
_BASE_: duke_dual_cane.yml
model:
  name: baseline_resnet50
data:
  save_dir: log/adin_duke_r50_rg
dg:
  adin:
    loss: reverse_gradient
