# Protocol 1: DCCDN's sources without the withdrawn DukeMTMC-reID.
_BASE_: dccdn_r50.yml
data:
  sources: [cuhk02, cuhk03, market1501, cuhksysu]
  save_dir: log/protocol1
