# Table 1: dual-branch with CaNE.
_BASE_: ../base/adin.yml
data:
  sources: [dukemtmcreid]
  targets: [dukemtmcreid, market1501]
  save_dir: log/adin_duke_dual_cane
dg:
  adin:
    loss: cane
