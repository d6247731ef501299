# US EPA's daily download. A site may have several instruments, which are averaged.
folder: ../shared/data/exports/us_epa_daily
files: "*.csv"
keep: Daily Mean PM2.5 Concentration
rename: {Daily Mean PM2.5 Concentration: PM2.5}
duplicates: mean
out: stores/us-epa.zarr
