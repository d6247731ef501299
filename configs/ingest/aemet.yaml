# Daily weather in Spain, 2000-12. Source: AEMET.
folder: ../shared/data/aemet
files: "*.CSV.gz"
stations: maestro.csv
encoding: latin-1
keep: [T.Max, T.Min, T.Med, Racha, Dir, Vel.media, Prec., Sol, Pres.máx, Pres.min]
read_as: {Ip: 0}  # a trace of rain
missing: Acum  # the rain is counted in a later day
rename:
  T.Max: tmax
  T.Min: tmin
  T.Med: tmean
  Racha: gust
  Dir: gust_direction
  Vel.media: wind_speed
  Prec.: rain
  Sol: sunshine
  Pres.máx: pressure_max
  Pres.min: pressure_min
convert:
  gust_direction: {missing: [88, 99], scale: 10, units: degree}
  tm*: {units: degC}
  gust: {units: m s-1}
  wind_speed: {units: m s-1}
  rain: {units: mm}
  sunshine: {units: h}
  pressure_*: {units: hPa}
out: stores/aemet.zarr
