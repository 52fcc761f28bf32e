# Protocol 3: as Protocol 2, with the sources' test images too.
_BASE_: protocol2_market1501.yml
data:
  combineall: True
  save_dir: log/protocols_protocol3_market1501
