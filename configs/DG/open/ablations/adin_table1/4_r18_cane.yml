# ADIN's Table 1 on the open protocol: ResNet-18 with CaNE.
_BASE_: 8_dual_cane.yml
model:
  name: baseline_resnet18
data:
  save_dir: log/open_ablations_adin_table1_4_r18_cane
train:
  lr: 0.3
dg:
  sweep_seeds: 1
