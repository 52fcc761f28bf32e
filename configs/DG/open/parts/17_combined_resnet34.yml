# Blur, GeM and the frozen stage together, on ResNet-34.
_BASE_: 16_combined_stride_1.yml
model:
  name: striped_resnet34
dg:
  model:
    last_stride: 2
