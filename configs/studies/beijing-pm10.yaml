# Beijing: will the next hour's PM10 pass its training 80th percentile?
data:
  store: stores/beijing.zarr
  targets: [PM10]
  past: [PM2.5, SO2, NO2, CO, O3]
  future: [TEMP, PRES, DEWP, RAIN, wind_u, wind_v]
  horizon: 1
  split: {validation: 2015-09-01, test: 2016-03-01}
model:
  name: mlp
  lags: 3
  level: false
  hidden: 10
  activation: sigmoid
  rate: 0.01
  batch: 256
  threshold: 80%
  class_weight: balanced
evaluation: {above: 80%}
