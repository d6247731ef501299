# Kiel: the next hour's NO2 at a main road, from its last three hours, the weather and the traffic.
data:
  store: stores/kiel.zarr
  targets: [NO2]
  future: [cars_1, cars_2, wind_speed, temperature, humidity, rain]
  horizon: 1
  split: {validation: 2019-09-01, test: 2019-11-01}
model:
  name: mlp
  lags: 3
  future_lags: 1
  calendar: false
  level: false
  logarithm: false
  scaling: mean
  hidden: 10
  activation: tanh
  trainer: levenberg-marquardt
  loss: mse
  decay: 0.1
