# One vector, pooled from the last stage.
_BASE_: 00_reference.yml
model:
  name: baseline_resnet18
