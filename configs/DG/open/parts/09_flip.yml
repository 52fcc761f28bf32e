# The mirrored image's vector is added.
_BASE_: 00_reference.yml
dg:
  test:
    flip: True
