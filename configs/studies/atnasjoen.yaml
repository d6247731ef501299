# Atnsjøen: the next day's discharge from three days of flow, rain at two gauges and temperature.
data:
  store: stores/atnasjoen.zarr
  targets: [discharge]
  past: [precipitation_ATNDALEN-ERIKSRUD, precipitation_ATNSJOEN, temperature_libru_nve]
  horizon: 1
  split: {validation: 2011-01-01, test: 2013-01-01}
model:
  name: mlp
  lags: 3
  past_lags: 3
  calendar: false
  level: false
  logarithm: false
  scaling: 0-1
  hidden: [10, 5]
  activation: tanh
  trainer: backprop
  rate: 0.3
  momentum: 0.2
  epochs: 5000
  loss: mse
  decay: 0
