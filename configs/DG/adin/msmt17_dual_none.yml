# Table 2: dual-branch with no adversary.
_BASE_: msmt17_dual_cane.yml
data:
  save_dir: log/adin_msmt17_dual_none
dg:
  engine: baseline
