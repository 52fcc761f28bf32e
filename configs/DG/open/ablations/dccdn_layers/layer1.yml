# DCCDN's Table IV on the open protocol: the neck after layer 1.
_BASE_: ../../dccdn.yml
data:
  save_dir: log/open_ablations_dccdn_layers_layer1
dg:
  sweep_seeds: 3
