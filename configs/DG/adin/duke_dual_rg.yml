# Table 1: dual-branch with reverse gradient.
_BASE_: duke_dual_cane.yml
data:
  save_dir: log/adin_duke_dual_rg
dg:
  adin:
    loss: reverse_gradient
