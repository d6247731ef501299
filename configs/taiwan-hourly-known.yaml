# Taiwan PM2.5, the next 24 hours; observed weather stands in for a perfect forecast.
# `make stores` builds the store.
data:
  store: stores/taiwan.zarr
  targets: [PM2.5]
  past: [PM10, SO2, NO2, CO, O3]
  future: [TEMP, RH, RAIN, wind_u, wind_v]
  horizon: 24
  split: {validation: 2018-01-01, test: 2019-01-01}
model: wlstme
evaluation: {above: [35]}
