# Table IV: the neck after layer 3.
_BASE_: ../dccdn_r50.yml
data:
  save_dir: log/dccdn_table4_layer3
dg:
  model:
    neck_stage: 3
  test:
    do_test: exact
