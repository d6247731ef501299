# UK-AIR's hourly download: the site and its place stand above the header; times are GMT.
folder: ../shared/data/exports/defra_ukair
files: "*.csv"
timezone: UTC
rename: {Nitrogen dioxide: NO2}
out: stores/uk-air.zarr
