# Tables I and II: L_CE + L_CE* + L_Adv* + do-test.
_BASE_: ../dccdn_r50.yml
data:
  save_dir: log/dccdn_table2_full
dg:
  test:
    do_test: exact
