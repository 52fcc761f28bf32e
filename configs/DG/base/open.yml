# The open protocol, which fits two CPU cores: its data and image size.
data:
  sources: [market1501, cuhk01.csv, cuhk03_pair1.csv]
  targets: [viper, prid, grid, ilids]
  height: 128
  width: 64
