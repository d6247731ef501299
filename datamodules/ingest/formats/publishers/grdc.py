"""Global Runoff Data Centre: a station's daily or monthly discharge, under its description."""

import re
from collections.abc import Iterator

import polars as pl

from datamodules.common.errors import UserError
from datamodules.ingest.formats.export import Described, Export, cells, column
from datamodules.ingest.names import lookup
from datamodules.ingest.tabular.blocks import Stated

DATE = "YYYY-MM-DD"
ABOUT = {
    "lat": "Latitude",
    "lon": "Longitude",
    "name": "Station:",
    "river": "River",
    "country": "Country",
    "area": "Catchment area",
    "elevation": "Altitude",
}
VALUES = ("Value", "Original", "Calculated")


def recognises(export: Export) -> bool:
    return "GRDC-No" in export.head and bool(export.header(DATE, "hh:mm"))


def read(export: Export) -> Iterator[Described]:
    table = export.table(DATE, "hh:mm", encoding="latin-1")
    titles = "\n".join(table.separator.join(row).rstrip(table.separator) for row in table.titles)

    def stated(title: str) -> str:
        found = re.search(rf"^# *(?={title})[^:\n]*: *(.*?) *$", titles, re.M)
        return found[1] if found and not found[1].startswith("-999") else ""

    if not (site := stated("GRDC-No")):
        raise UserError(f"{export.name} has no line with its GRDC-No.")
    about = {name: text for name, title in ABOUT.items() if (text := stated(title))}
    date = column(table, DATE)
    add = {date: pl.col(date).str.replace(r"-00\s*$", "-01")}  # a month may have the day 00
    if lookup("Flag", table.columns):  # in a monthly file, it is the share of days with a value
        doubted = cells(table, "Flag").cast(pl.Float32, strict=False) == 99
        monthly = "MONTHLY" in stated("Data Set Content")
        add[column(table, "Flag")] = pl.when(doubted & (not monthly)).then(pl.lit("99"))
    yield Described(
        table,
        Stated(site, places={site: about}, units=dict.fromkeys(VALUES, "m³/s")),
        add=add,
        time=[DATE],
        drop=["hh:mm"],
        flags=["Flag"],
        valid=[""],
        decimal=export.decimal,
        missing=["*=-999"],
    )
