# DCCDN's Table II on the open protocol: L_CE + L_CE* + do-test.
_BASE_: 6_full.yml
data:
  save_dir: log/open_ablations_dccdn_table2_5_ce_restyled_dotest
dg:
  sweep_seeds: 1
  adversary:
    loss: none
