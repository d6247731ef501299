# Beijing PM2.5, the mean of the next day; observed weather stands in for a perfect forecast.
# `make stores` builds the store.
data:
  store: stores/beijing-daily.zarr
  targets: [PM2.5]
  past: [PM10, SO2, NO2, CO, O3]
  future: [TEMP, PRES, DEWP, RAIN, wind_u, wind_v]
  horizon: 1
  split: {validation: 2015-09-01, test: 2016-03-01}
model: wlstme
evaluation: {above: [75]}
