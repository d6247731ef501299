# Hourly gauges of the Nea-Nidelv basin. The files call every unit mm.
folder: ../shared/data/station_netcdf/nea_nidelv
files: "*.nc"
convert:
  temperature: {units: degC}
  wind_speed: {units: m s-1}
out: stores/nea-nidelv.zarr
