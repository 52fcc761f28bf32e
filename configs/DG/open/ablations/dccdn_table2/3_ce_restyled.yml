# DCCDN's Table II on the open protocol: L_CE + L_CE*.
_BASE_: 6_full.yml
data:
  save_dir: log/open_ablations_dccdn_table2_3_ce_restyled
dg:
  sweep_seeds: 1
  adversary:
    loss: none
  test:
    do_test: none
