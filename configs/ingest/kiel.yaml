# Kiel B76, 2019: NO2 (UBA), car counts (BASt) and weather (DWD) at one site.
folder: ../shared/data/kiel
files: "*.csv"
site: B76
missing: -999
drop: Day-Of-Week
rename:
  NO2-ug-per-m3: NO2
  Cars-Direction-1: cars_1
  Cars-Direction-2: cars_2
  Cars-Total: cars
  wind_meters_per_second: wind_speed
  rain_millimeters: rain
  air_temp_deg_c: temperature
  relative_humidity_percent: humidity
convert:
  NO2: {units: ug m-3}
  wind_speed: {units: m s-1}
  rain: {units: mm}
  temperature: {units: degC}
  humidity: {units: "%"}
out: stores/kiel.zarr
