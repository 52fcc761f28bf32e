# Table IV: the neck after layer 1.
_BASE_: ../dccdn_r50.yml
data:
  save_dir: log/dccdn_table4_layer1
dg:
  model:
    neck_stage: 1
  test:
    do_test: exact
