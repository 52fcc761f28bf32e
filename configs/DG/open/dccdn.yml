# DCCDN on the open protocol. Unlike the paper, it has the neck after layer 1, and a lighter, ramped adversary.
_BASE_: baseline.yml
model:
  name: dccdn_resnet18
data:
  save_dir: log/open_dccdn
dg:
  model:
    neck_stage: 1
  dccd:
    eps: 0.1
  adversary:
    hidden_width: 512  # Stable only with the ramp.
