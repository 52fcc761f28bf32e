# Table IV: the neck after layer 2.
_BASE_: ../dccdn_r50.yml
data:
  save_dir: log/dccdn_table4_layer2
dg:
  model:
    neck_stage: 2
  test:
    do_test: exact
