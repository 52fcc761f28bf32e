# DCCD, with CaNE against the domains.
_BASE_: 00_reference.yml
dg:
  model:
    neck: dccd
  adversary:
    loss: cane
    hidden_width: 512
