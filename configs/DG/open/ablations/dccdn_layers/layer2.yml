# DCCDN's Table IV on the open protocol: the neck after layer 2.
_BASE_: ../dccdn_table2/6_full.yml
data:
  save_dir: log/open_ablations_dccdn_layers_layer2
