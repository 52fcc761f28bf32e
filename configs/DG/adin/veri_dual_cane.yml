# Tables 3 and 4: dual-branch with CaNE. The supplement gives no image size for vehicles.
_BASE_: ../base/adin.yml
data:
  sources: [veri]
  targets: [veri, vehicleid_800, vehicleid_1600, vehicleid_2400, vehicleid_3200]
  height: 224
  width: 224
  save_dir: log/adin_veri_dual_cane
dg:
  adin:
    loss: cane
