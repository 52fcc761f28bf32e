# No instance norm.
_BASE_: 00_reference.yml
dg:
  model:
    instance_norm: 0
