# Seoul: the next day's minimum temperature from the LDAPS weather model, five summers.
# Three summers are only 186 days, so the inputs are few and the network small (chosen on 2016).
data:
  store: stores/seoul.zarr
  targets: [Next_Tmin]
  past: [Present_Tmin, Present_Tmax]
  future: [LDAPS_Tmin_lapse, LDAPS_Tmax_lapse, LDAPS_RHmin, LDAPS_WS, LDAPS_CC1]
  static: [DEM, Slope]
  horizon: 1
  split: {validation: 2016-01-01, test: 2017-01-01}
model: {name: wlstme, loss: mse, level: false, hidden: 16, weight_decay: 1.0, members: 5, refit: 0}
evaluation: {tolerance: 2}
