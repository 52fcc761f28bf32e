# MixStyle on the open protocol, after stages 1 and 2.
_BASE_: baseline.yml
data:
  save_dir: log/open_mixstyle
dg:
  model:
    extra_necks: ["mix_style:1", "mix_style:2"]
