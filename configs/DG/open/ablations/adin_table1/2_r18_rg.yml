# ADIN's Table 1 on the open protocol: ResNet-18 with reverse gradient.
_BASE_: 4_r18_cane.yml
data:
  save_dir: log/open_ablations_adin_table1_2_r18_rg
dg:
  adin:
    loss: reverse_gradient
