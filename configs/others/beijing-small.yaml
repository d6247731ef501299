# A small set: one year of NO2 at six of Beijing's stations, with default splits.
data:
  store: stores/beijing.zarr
  targets: [NO2]
  stations: [Aotizhongxin, Changping, Dongsi, Gucheng, Shunyi, Tiantan]
  split: {start: 2014-03-01, end: 2015-02-28}
