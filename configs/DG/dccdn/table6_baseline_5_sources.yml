# Table VI: the baseline with 5 sources.
_BASE_: ../baseline_r50.yml
data:
  sources: [market1501, cuhk02, cuhk03, cuhksysu, dukemtmcreid]
  save_dir: log/dccdn_table6_baseline_5_sources
