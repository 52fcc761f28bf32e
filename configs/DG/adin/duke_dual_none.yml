# Table 1: dual-branch with no adversary.
_BASE_: duke_dual_cane.yml
data:
  save_dir: log/adin_duke_dual_none
dg:
  engine: baseline
