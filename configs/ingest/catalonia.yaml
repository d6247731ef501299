# Catalonia's XVPCA: a row per day, with values under H01-H24 and their flags under V01-V24.
folder: ../shared/data/exports/catalonia_xvpca
files: "*.csv"
valid: V
out: stores/catalonia.zarr
