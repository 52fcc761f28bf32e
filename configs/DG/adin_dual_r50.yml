# ADIN with the dual-branch ResNet-50 and CaNE, from MSMT17 to Market-1501.
_BASE_: base/adin.yml
data:
  sources: [msmt17]
  targets: [market1501]
  save_dir: log/adin_dual_r50
dg:
  adin:
    nuisance: [camera, time]
    loss: cane
