# DINOv2-S with DCCD on its tokens, for one epoch.
_BASE_: 14_dinov2.yml
dg:
  model:
    neck: dccd
  adversary:
    loss: none
