# Protocol 2: the other sets' training splits, tested on market1501.
_BASE_: ../dccdn_r50.yml
data:
  sources: [msmt17, cuhk03, cuhksysu]
  targets: [market1501]
  combineall: False
  save_dir: log/protocols_protocol2_market1501
