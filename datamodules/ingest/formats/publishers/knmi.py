"""KNMI's hourly and daily observations, and its rain gauges, in the tenths that it publishes."""

import re
from collections.abc import Iterator

from datamodules.ingest.formats.export import IN_UTC, Described, Export, by_name
from datamodules.ingest.tabular.blocks import Stated

HEADER = ("YYYYMMDD", "STN")
UNITS = by_name(
    {
        "0.1 degC": "T TD T10 T10N TG TN TX",
        "0.1 m/s": "FH FF FX FG FHVEC FHX FHN FXX",
        "0.1 mm": "RH RHX RD EV24",
        "0.1 hPa": "P PG PX PN",
        "0.1 h": "SQ DR",
        "degrees": "DD DDVEC",
        "%": "U UG UX UN SP",
        "J/cm2": "Q",
        "cm": "SX",
    }
)
TRACES = {"RH=-1": 0, "RHX=-1": 0, "SQ=-1": 0, "SX=997": 0}
CODES = ["DD=990", "SX=998", "SX=999"]  # a variable wind, patchy snow, drifts
_PLACE = re.compile(r"^# *(\d+):? +(-?\d+\.\d+) +(-?\d+\.\d+) +(-?\d+\.\d+) +([^,;\n]*)", re.M)


def recognises(export: Export) -> bool:
    return bool(export.header(*HEADER))


def read(export: Export) -> Iterator[Described]:
    table = export.table(*HEADER, encoding="latin-1")
    hour = [name for name in table.columns if name.upper() in ("HH", "H")]
    places = {
        station: {"lon": lon, "lat": lat, "elevation": elevation, "name": name.strip()}
        for station, lon, lat, elevation, name in _PLACE.findall(export.head)
    }
    yield Described(
        table,
        Stated(places=places, units=UNITS),
        add=IN_UTC,
        time=["YYYYMMDD", *hour],
        stamps="end" if hour else None,
        station=["STN"],
        read_as=TRACES,
        missing=CODES,
    )
