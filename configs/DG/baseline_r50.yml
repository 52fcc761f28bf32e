# DCCDN's baseline: Table II, L_CE alone.
_BASE_: base/dccdn.yml
data:
  save_dir: log/baseline_r50
