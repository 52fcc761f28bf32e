# DCCDN's Table II on the open protocol: L_CE + L_CE* + L_Adv*.
_BASE_: 6_full.yml
data:
  save_dir: log/open_ablations_dccdn_table2_4_ce_restyled_adv
dg:
  test:
    do_test: none
