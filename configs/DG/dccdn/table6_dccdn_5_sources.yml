# Table VI: DCCDN with 5 sources.
_BASE_: ../dccdn_r50.yml
data:
  sources: [market1501, cuhk02, cuhk03, cuhksysu, dukemtmcreid]
  save_dir: log/dccdn_table6_dccdn_5_sources
dg:
  test:
    do_test: exact
