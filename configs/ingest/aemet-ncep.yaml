# AEMET's temperatures, with the NCEP/NCAR reanalysis at the stations inside its grid.
folder: ../shared/data
stations: aemet/maestro.csv
encoding: latin-1
sources:
  - files: aemet/*.CSV.gz
    keep: [T.Max, T.Min, T.Med]
    rename: {T.Max: tmax, T.Min: tmin, T.Med: tmean}
    convert:
      tm*: {units: degC}
  - files: grids/NCEP_*.nc
    outside: drop
    rename: {2T: ncep_temperature, SLP: ncep_pressure}
    convert:
      ncep_temperature: {to: degC}
      ncep_pressure: {to: hPa}
end: 2010-12-31
out: stores/aemet-ncep.zarr
