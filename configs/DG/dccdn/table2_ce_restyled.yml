# Table II: L_CE + L_CE*.
_BASE_: ../dccdn_r50.yml
data:
  save_dir: log/dccdn_table2_ce_restyled
dg:
  adversary:
    loss: none
  test:
    do_test: none
