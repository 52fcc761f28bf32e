# ADIN's Table 1 on the open protocol: dual-branch with no adversary.
_BASE_: ../../baseline.yml
model:
  name: dualbranch_resnet18
data:
  save_dir: log/open_ablations_adin_table1_5_dual_none
train:
  lr: 0.1
