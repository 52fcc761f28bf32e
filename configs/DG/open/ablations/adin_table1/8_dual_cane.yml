# ADIN's Table 1 on the open protocol: dual-branch with CaNE. Three epochs and a round equal the baseline's four.
_BASE_: ../../adin.yml
data:
  save_dir: log/open_ablations_adin_table1_8_dual_cane
train:
  max_epoch: 3
dg:
  sweep_seeds: 3
  adin:
    rounds: 1
