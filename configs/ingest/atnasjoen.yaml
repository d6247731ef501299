# Atnsjøen, Norway (NVE and MET Norway): discharge, with each gauge's weather as a variable.
folder: ../shared/data/atnasjoen
sources:
  - files: atnasjoen_discharge.nc
  - files: atnasjoen_met.nc
    only: [ATNDALEN-ERIKSRUD, ATNSJOEN, libru_nve, atnsjoen_nve]
    convert:
      precipitation: {to: mm/day}
      temperature: {units: degC}
    attach: atnsjoen
case_sensitive: true  # ATNSJOEN is a rain gauge, atnsjoen the river's
out: stores/atnasjoen.zarr
