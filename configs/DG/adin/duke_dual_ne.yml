# Table 1: dual-branch with negative entropy.
_BASE_: duke_dual_cane.yml
data:
  save_dir: log/adin_duke_dual_ne
dg:
  adin:
    loss: negative_entropy
