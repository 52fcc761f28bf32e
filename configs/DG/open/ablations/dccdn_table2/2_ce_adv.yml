# DCCDN's Table II on the open protocol: L_CE + L_Adv.
_BASE_: ../../baseline.yml
data:
  save_dir: log/open_ablations_dccdn_table2_2_ce_adv
dg:
  engine: dccdn
  dccd:
    gamma: 1.0  # Equation 1 does not weight L_Adv.
