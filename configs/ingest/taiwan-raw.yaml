# Taiwan EPA's yearly archives: a row per day and variable. Values such as 588# are invalid.
folder: ../shared/data/taiwan
files: raw/*.csv
stations: stations.csv
keep: [PM2.5, PM10, SO2, NO2, CO, O3, RH, AMB_TEMP, RAINFALL, WS_HR, WD_HR]
read_as: {NR: 0}  # no rain
rename: {AMB_TEMP: TEMP, RAINFALL: RAIN}
wind: [WS_HR, WD_HR]
out: stores/taiwan-raw.zarr
