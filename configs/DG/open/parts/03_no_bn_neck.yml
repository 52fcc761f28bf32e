# No BN neck.
_BASE_: 00_reference.yml
dg:
  model:
    bn_neck: False
