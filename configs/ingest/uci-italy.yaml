# UCI Air Quality (De Vito et al. 2008): one site in Italy.
folder: ../shared/data/exports/uci_italy
files: AirQualityUCI.csv
missing: -200
out: stores/uci-italy.zarr
