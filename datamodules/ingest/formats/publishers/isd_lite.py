"""NOAA's ISD-Lite: twelve columns without names, in a file named after its station."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from datamodules.ingest.formats.export import IN_UTC, Described, Export, all_rows, cells
from datamodules.ingest.tabular.blocks import Stated

TIME = ["year", "month", "day", "hour"]
UNITS = {
    "air_temperature": "0.1 degC",
    "dew_point_temperature": "0.1 degC",
    "sea_level_pressure": "0.1 hPa",
    "wind_direction": "degrees",
    "wind_speed": "0.1 m/s",
    "sky_condition": "",
    "precipitation_1h": "0.1 mm",
    "precipitation_6h": "0.1 mm",
}
_ROW = re.compile(r"\d{4} [ \d]\d [ \d]\d [ \d]\d(?: [ \d-]{4}\d){8} *$", re.M)
_STATION = re.compile(r"[A-Z\d]\d{5}-\d{5}")  # the USAF and WBAN numbers


def resembles(export: Export) -> bool:
    return bool(re.match(r"\s*\d{4}(\s+-?\d+){11} *\n", export.head))


def recognises(export: Export) -> bool:
    return bool(_ROW.match(export.head.lstrip()))


def read(export: Export) -> Iterator[Described]:
    station = _STATION.search(Path(export.name).name)
    yield Described(
        export.table(columns=[*TIME, *UNITS]),
        Stated(station[0] if station else None, units=UNITS),
        add=IN_UTC,
        time=TIME,
        missing=["*=-9999"],
        read_as={"precipitation_*=-1": 0},  # a trace
    )


def sites(export: Export) -> pl.DataFrame | None:
    """`isd-history.csv`."""
    if not export.header("USAF", "WBAN", "LAT", "LON"):
        return None
    table = export.table("USAF", "WBAN")
    return all_rows(table).select(
        station=cells(table, "USAF").str.zfill(6) + "-" + cells(table, "WBAN").str.zfill(5),
        lat=cells(table, "LAT"),
        lon=cells(table, "LON"),
        elevation=cells(table, "ELEV(M)").str.replace(r"^(-?)\+?0*(\d)", "$1$2"),
        name=cells(table, "STATION NAME"),
    )
