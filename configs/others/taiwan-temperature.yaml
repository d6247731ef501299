# Taiwan's temperature, the next 24 hours, from the weather so far.
data:
  store: stores/taiwan.zarr
  targets: [TEMP]
  past: [RH, RAIN, wind_u, wind_v]
  split: {validation: 2018-01-01, test: 2019-01-01}
