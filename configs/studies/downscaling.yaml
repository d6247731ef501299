# Spain: the day's minimum temperature at 85 stations from the NCEP reanalysis alone.
data:
  store: stores/aemet-ncep.zarr
  targets: [tmin]
  future: [ncep_temperature, ncep_pressure]
  static: [ALTITUD]
  target_history: false
  horizon: 0
  split: {validation: 2007-01-01, test: 2009-01-01}
model: {name: mlp, loss: mse, future_lags: 3, averages: [10, 30], neighbours: 12}
evaluation: {tolerance: 2}
