# The weights that come with wlstme: `make weights`.
# Each store ends before the validation period of every benchmark and study that is made from it.
stores:
  - {store: stores/networks/china.nc, end: 2019-09-01, means: [3, 24]}
  - {store: stores/taiwan.zarr, end: 2017-12-31, means: [3, 24, 168]}
  - {store: stores/beijing.zarr, end: 2014-10-31, means: [6, 24]}
  - {store: stores/networks/camels531.nc, start: 1999-10-01, end: 2006-09-30, means: [7, 30]}
  - {store: stores/networks/australia.nc, end: 2020-06-30, means: [7, 30]}
  - {store: stores/networks/swiss-groundwater.nc, end: 2010-12-31, means: [7, 30]}
  - store: stores/aemet.zarr
    variables: [tmax, tmin, gust, wind_speed, rain, sunshine, pressure_max]
    end: 2006-12-31
    means: [7]
  - {store: stores/kiel.zarr, end: 2019-08-31, variables: [NO2, cars_1, cars_2, wind_speed, rain, temperature, humidity]}
  - stores/uci-italy.zarr
  - stores/nea-nidelv.zarr
simulated: 1500
model: {steps: 3000, streams: 4096, checks: 3}
