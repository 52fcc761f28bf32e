# Table VI: the baseline with 3 sources.
_BASE_: ../baseline_r50.yml
data:
  sources: [market1501, cuhk03, dukemtmcreid]
  save_dir: log/dccdn_table6_baseline_3_sources
