# GeM pooling.
_BASE_: 00_reference.yml
dg:
  model:
    pooling: gem
