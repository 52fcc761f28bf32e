# Table V: DCCDN on large targets.
_BASE_: ../dccdn_r50.yml
data:
  sources: [cuhk02, cuhk03, cuhksysu, dukemtmcreid]
  targets: [market1501, msmt17]
  save_dir: log/dccdn_table5_dccdn
dg:
  test:
    do_test: exact
