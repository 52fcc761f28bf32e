# Table VI: DCCDN with 3 sources.
_BASE_: ../dccdn_r50.yml
data:
  sources: [market1501, cuhk03, dukemtmcreid]
  save_dir: log/dccdn_table6_dccdn_3_sources
dg:
  test:
    do_test: exact
