# Weight averaging.
_BASE_: 00_reference.yml
dg:
  train:
    average_decay: 0.99
