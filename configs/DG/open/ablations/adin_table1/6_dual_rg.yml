# ADIN's Table 1 on the open protocol: dual-branch with reverse gradient.
_BASE_: 8_dual_cane.yml
data:
  save_dir: log/open_ablations_adin_table1_6_dual_rg
dg:
  sweep_seeds: 1
  adin:
    loss: reverse_gradient
