# ADIN on the open protocol: the dual-branch ResNet-18 with CaNE against the cameras.
_BASE_: baseline.yml
model:
  name: dualbranch_resnet18
data:
  save_dir: log/open_adin
train:
  lr: 0.1  # The supplement's rate. At the baseline's 0.3, the loss rises above chance.
dg:
  engine: adin
  adin:
    rounds: 2
    weight: 2.0
    head_epochs: 10
