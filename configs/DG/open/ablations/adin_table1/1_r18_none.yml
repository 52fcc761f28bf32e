# ADIN's Table 1 on the open protocol: ResNet-18 with no adversary.
_BASE_: ../../baseline.yml
data:
  save_dir: log/open_ablations_adin_table1_1_r18_none
dg:
  sweep_seeds: 3
