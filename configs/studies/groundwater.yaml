# A surrogate of solute transport for each soil texture: trained on copper, tested on cadmium.
#   wlstme simulate groundwater --out stores/copper.zarr
#   wlstme simulate groundwater --solute cadmium --out stores/cadmium.zarr
data:
  store: stores/copper.zarr
  test_store: stores/cadmium.zarr
  targets: [concentration]
  past: [elapsed, distance]
  static: [texture]
  target_history: false
  horizon: 0
  bounds: {concentration: [0, 1]}
model:
  name: mlp
  group: texture
  logged: [elapsed, distance]
  averages: []  # the draws are independent, so earlier steps and the calendar say nothing
  calendar: false
  level: false
  hidden: 10
  activation: sigmoid
  trainer: levenberg-marquardt
  loss: mse
  decay: 0
