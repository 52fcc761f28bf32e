# DSU on the open protocol, after stages 1 to 3.
_BASE_: baseline.yml
data:
  save_dir: log/open_dsu
dg:
  model:
    extra_necks: ["dsu:1", "dsu:2", "dsu:3"]
