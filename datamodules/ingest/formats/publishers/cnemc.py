"""China National Environmental Monitoring Centre: a row per hour and pollutant, sites across."""

import re
from collections.abc import Iterator

import polars as pl

from datamodules.ingest.formats.export import OFFSET, Described, Export
from datamodules.ingest.tabular.blocks import Stated

HEADER = ("type", "date", "hour")
UNITS = {
    f"{pollutant}{mean}": "mg/m3" if pollutant == "CO" else "ug/m3"
    for pollutant in ("PM2.5", "PM10", "SO2", "NO2", "O3", "CO")
    for mean in ("", "_24h", "_8h", "_8h_24h")
}
_PLACE = re.compile(r"\b\d{4}[Aa]\b|[\u4e00-\u9fff]")  # a site's code, or a city's name


def resembles(export: Export) -> bool:
    return bool(export.header(*HEADER))


def recognises(export: Export) -> bool:
    line = export.header(*HEADER)
    return bool(line and _PLACE.search(export.head.split("\n")[line - 1]))


def read(export: Export) -> Iterator[Described]:
    yield Described(
        export.table(*HEADER),
        Stated(zone="Asia/Shanghai", units=UNITS),
        add={OFFSET: pl.lit("+08:00")},
        time=["date", "hour"],
        variable="type",
        station_columns="value",
    )
