# Spain's minimum temperature of the next day. Store: configs/ingest/aemet.yaml.
data:
  store: stores/aemet.zarr
  targets: [tmin]
  past: [tmax, rain, wind_speed, sunshine, pressure_max, pressure_min]
  static: [ALTITUD]
  split: {validation: 2009-01-01, test: 2011-01-01}
