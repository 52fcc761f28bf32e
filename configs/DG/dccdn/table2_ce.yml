# Table II: L_CE.
_BASE_: ../baseline_r50.yml
data:
  save_dir: log/dccdn_table2_ce
