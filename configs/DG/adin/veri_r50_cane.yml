# Tables 3 and 4: ResNet-50 with CaNE.
_BASE_: veri_dual_cane.yml
model:
  name: baseline_resnet50
data:
  save_dir: log/adin_veri_r50_cane
