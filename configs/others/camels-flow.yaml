# CAMELS flow of the next day, with known forcing. Store: configs/ingest/camels.yaml.
data:
  store: stores/camels.zarr
  targets: [flow]
  future: [PRCP, SRAD, Tmax, Tmin, Vp, Dayl]
  split: {start: 1993-10-01, validation: 2006-10-01, test: 2009-10-01, end: 2013-09-30}
