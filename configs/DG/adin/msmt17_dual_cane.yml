# Table 2: dual-branch with CaNE.
_BASE_: ../base/adin.yml
data:
  sources: [msmt17]
  targets: [msmt17, dukemtmcreid, market1501]
  save_dir: log/adin_msmt17_dual_cane
dg:
  adin:
    nuisance: [camera, time]
    loss: cane
