# Table II: L_CE + L_Adv.
_BASE_: ../baseline_r50.yml
data:
  save_dir: log/dccdn_table2_ce_adv
dg:
  engine: dccdn
  dccd:
    gamma: 1.0  # Equation 1 does not weight L_Adv.
