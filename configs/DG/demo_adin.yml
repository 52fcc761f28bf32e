# ADIN on generated data, with the cameras as the nuisance. Nothing is downloaded.
_BASE_: demo.yml
model:
  name: baseline_tiny
data:
  save_dir: log/demo_adin
dg:
  engine: adin
  adin:
    rounds: 6
