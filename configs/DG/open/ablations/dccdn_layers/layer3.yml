# DCCDN's Table IV on the open protocol: the neck after layer 3.
_BASE_: ../dccdn_table2/6_full.yml
data:
  save_dir: log/open_ablations_dccdn_layers_layer3
dg:
  sweep_seeds: 1
  model:
    neck_stage: 3
