# Table II: L_CE + L_CE* + L_Adv*.
_BASE_: ../dccdn_r50.yml
data:
  save_dir: log/dccdn_table2_ce_restyled_adv
dg:
  test:
    do_test: none
