# Protocol 2: the other sets' training splits, tested on msmt17.
_BASE_: ../dccdn_r50.yml
data:
  sources: [market1501, cuhk03, cuhksysu]
  targets: [msmt17]
  combineall: False
  save_dir: log/protocols_protocol2_msmt17
