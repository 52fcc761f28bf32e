# ADIN's Table 1 on the open protocol: dual-branch with NE.
_BASE_: 8_dual_cane.yml
data:
  save_dir: log/open_ablations_adin_table1_7_dual_ne
dg:
  sweep_seeds: 1
  adin:
    loss: negative_entropy
