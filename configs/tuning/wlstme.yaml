# A search to put after any experiment:
#   wlstme tune --config configs/beijing-daily-known.yaml --config configs/tuning/wlstme.yaml --out studies/a
model: wlstme
tune:
  trials: 30
  space:
    model.rate: {low: 0.0005, high: 0.01, log: true}
    model.weight_decay: {low: 0.005, high: 0.5, log: true}
    model.dropout: {low: 0.0, high: 0.4}
    model.hidden: [32, 64, 128]
    model.neighbours: {low: 4, high: 16}
