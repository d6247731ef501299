# The search of Roque Rodríguez (2015): rate, momentum, epochs and layers, for each station.
# With --tune.per_station=false all stations share the best settings.
#   wlstme tune --config configs/studies/seoul.yaml --config configs/tuning/mlp-per-station.yaml --out studies/b
model: {name: mlp, group: season, trainer: backprop, loss: mse}
tune:
  trials: 20
  score: rmse
  per_station: true
  space:
    model.rate: {low: 0.003, high: 0.1, log: true}
    model.momentum: {low: 0.0, high: 0.9}
    model.epochs: [100, 300, 1000]
    model.hidden: [[4], [8], [16], [8, 4]]
