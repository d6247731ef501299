# CAMELS-US (Newman et al. 2015, Addor et al. 2017): basin forcing, and flow as mm/day.
folder: ../shared/data/camels
stations: [camels_topo.txt, camels_clim.txt]
separator: whitespace
sources:
  - files: basin_mean_forcing/nldas/*/*.txt
    station_in_name: ^(\d+)_
    time: [Year, Mnth, Day]
  - files: usgs_streamflow/*/*.txt
    columns: [station, year, month, day, flow, flag]
    valid: [A, "A:e"]  # approved, or approved and estimated
    missing: -999
    convert:
      flow: {divide_by: area_gages2, units: ft3/s/km2, to: mm/day}
out: stores/camels.zarr
