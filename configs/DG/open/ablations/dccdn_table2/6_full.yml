# DCCDN's Table II on the open protocol: L_CE + L_CE* + L_Adv* + do-test, with the paper's place for the neck.
_BASE_: ../../dccdn.yml
data:
  save_dir: log/open_ablations_dccdn_table2_6_full
dg:
  sweep_seeds: 3
  model:
    neck_stage: 2
