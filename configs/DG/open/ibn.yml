# IBN-Net-a on the open protocol, from the baseline's ImageNet weights.
_BASE_: baseline.yml
model:
  name: baseline_resnet18_ibn
data:
  save_dir: log/open_ibn
