# Tables 3 and 4: dual-branch with no adversary.
_BASE_: veri_dual_cane.yml
data:
  save_dir: log/adin_veri_dual_none
dg:
  engine: baseline
