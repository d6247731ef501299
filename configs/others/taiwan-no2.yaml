# Taiwan's nitrogen dioxide, the next 24 hours, from all other variables.
data:
  store: stores/taiwan.zarr
  targets: [NO2]
  split: {validation: 2018-01-01, test: 2019-01-01}
