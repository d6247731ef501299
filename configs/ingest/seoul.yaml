# UCI bias correction of the LDAPS weather model (Cho et al. 2020, CC BY 4.0).
folder: ../shared/data/seoul
files: Bias_correction_ucl.csv
shift: {LDAPS_*: 1D, Next_*: 1D}  # these describe the day after their row's date
out: stores/seoul.zarr
