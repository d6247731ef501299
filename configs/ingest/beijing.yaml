# UCI Beijing Multi-Site Air Quality (Zhang et al. 2017, CC BY 4.0).
folder: ../shared/data/beijing
files: PRSA*.csv
stations: stations.csv
convert:
  PM*: {units: ug m-3}
  SO2: {units: ug m-3}
  NO2: {units: ug m-3}
  CO: {units: ug m-3}
  O3: {units: ug m-3}
  TEMP: {units: degC}
  DEWP: {units: degC}
  PRES: {units: hPa}
  RAIN: {units: mm}
  WSPM: {units: m s-1}
wind: [WSPM, wd]
out: stores/beijing.zarr
