# Taiwan EPA's older archives: Big5 text, hours 1-24.
folder: ../shared/data/exports/taiwan_epa_legacy
files: "*.csv"
encoding: big5
drop: [PH_RAIN, RAIN_COND]  # NR there means no sample
read_as: {NR: 0}  # no rain
wind: [WS_HR, WD_HR]
out: stores/taiwan-2010.zarr
