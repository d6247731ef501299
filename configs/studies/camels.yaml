# CAMELS: the next day's flow in 19 basins. Observed forcing stands in for a perfect forecast.
# --data.target_history=false leaves out the past flow.
data:
  store: stores/camels.zarr
  targets: [flow]
  future: [PRCP, SRAD, Tmax, Tmin, Vp, Dayl]
  static: [area_gages2, elev_mean, slope_mean, p_mean, pet_mean, aridity, frac_snow, p_seasonality]
  horizon: 1
  split: {start: 1993-10-01, validation: 2006-10-01, test: 2009-10-01, end: 2013-09-30}
model: {name: wlstme, loss: nse, refit: 0}
