# ADIN's Table 1 on the open protocol: ResNet-18 with NE.
_BASE_: 4_r18_cane.yml
data:
  save_dir: log/open_ablations_adin_table1_3_r18_ne
dg:
  adin:
    loss: negative_entropy
