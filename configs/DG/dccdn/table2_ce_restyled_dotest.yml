# Table II: L_CE + L_CE* + do-test.
_BASE_: ../dccdn_r50.yml
data:
  save_dir: log/dccdn_table2_ce_restyled_dotest
dg:
  adversary:
    loss: none
  test:
    do_test: exact
