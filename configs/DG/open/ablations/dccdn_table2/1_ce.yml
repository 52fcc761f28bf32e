# DCCDN's Table II on the open protocol: L_CE.
_BASE_: ../../baseline.yml
data:
  save_dir: log/open_ablations_dccdn_table2_1_ce
dg:
  sweep_seeds: 3
