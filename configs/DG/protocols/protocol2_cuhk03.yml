# Protocol 2: the other sets' training splits, tested on cuhk03.
_BASE_: ../dccdn_r50.yml
data:
  sources: [market1501, msmt17, cuhksysu]
  targets: [cuhk03]
  combineall: False
  save_dir: log/protocols_protocol2_cuhk03
