"""NOAA's National Data Buoy Center: a station's historical or real-time text file."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from datamodules.ingest.formats.export import IN_UTC, Described, Export, by_name, column
from datamodules.ingest.tabular.blocks import Stated

CODES = by_name(
    {
        "99": "WSPD GST WVHT DPD APD VIS TIDE PTDY SwH SwP WWH WWP OTMP SAL O2PPM PH",
        "999": "WDIR MWD GDR ATMP WTMP DEWP COND O2[%]",
        "9999": "PRES GTIME HEIGHT SRAD1 SWRAD LWRAD",
    }
)
"""Each variable's nines fill its own column: a wind from 99° or 999 hPa is measured."""
UNITS = by_name(
    {
        "degT": "WDIR MWD GDR",
        "m/s": "WSPD GST",
        "m": "WVHT",
        "sec": "DPD APD",
        "hPa": "PRES PTDY",
        "degC": "ATMP WTMP DEWP",
        "nmi": "VIS",
        "ft": "TIDE",
    }
)
"""For the files before 2007, which have no row of units, and where the rows' spellings differ."""
SPELLINGS = ("mi", "deg")
"""Of nmi and degT in some of those rows, and so in a store that `--format table` made of them."""
RENAMED = {"WD": "WDIR", "BAR": "PRES", "DIR": "WDIR", "SPD": "WSPD", "GSP": "GST", "GMN": "GTIME"}
"""The names until 2006."""
_STATION = re.compile(r"^((?=[a-z]*\d)[a-z\d]{5})(?:[a-z\d]\d{4}|_5day)?\.|_(\d{5})[_.h]", re.I)
"""As in 41001h2020.txt or buoy_41001.txt."""
_SITE = re.compile(r"(\w+)\|(?:[^|]*\|){3}([^|]*)\|[^|]*\|([\d.]+ [NS]) ([\d.]+ [EW])")


def resembles(export: Export) -> bool:
    return any(export.header(year, "MM", "DD", "hh") for year in ("YY", "YYYY"))


def recognises(export: Export) -> bool:
    products = (["WSPD", "GST"], ["GDR", "GSP"], ["SwH", "WWH"], ["OTMP", "SAL"])
    return any(export.header(*names, "MM", "DD", "hh") for names in products)


def read(export: Export) -> Iterator[Described]:
    table = export.table("hh", "MM", "DD")
    hour = table.columns.index(column(table, "hh"))
    after = table.columns[hour + 1 : hour + 2]
    time = table.columns[max(hour - 3, 0) : hour + 1 + (after in (["mm"], ["mn"]))]
    named = _STATION.search(Path(export.name).name)
    site = named[1] or named[2] if named and "STN" not in table.columns else None
    stored = {name: units for name in UNITS if (units := export.context.units.get(name))}
    spelt = {name: units for name, units in stored.items() if units in SPELLINGS}
    add = {time[0]: pl.col(time[0]).str.replace(r"^(\d\d)$", "19$1"), **IN_UTC}
    if table.columns[-2:] == ["VIS", "TIDE"]:  # the rows before this column was added lack it
        add["TIDE"] = pl.coalesce("TIDE", pl.when(pl.col("VIS").is_not_null()).then(pl.lit("NA")))
    yield Described(
        table,
        Stated(site, units=UNITS | spelt),
        add=add,
        rename={name: RENAMED[name] for name in table.columns if name in RENAMED},
        time=time,
        drop=["SwD", "WWD", "STEEPNESS"],
        missing=["MM", *(f"{name}={code}" for name, code in CODES.items())],
        measured=[f"{name}=*" for name in CODES],
    )


def sites(export: Export) -> pl.DataFrame | None:
    """`station_table.txt`."""
    if not export.header("STATION_ID", "TTYPE", "LOCATION"):
        return None
    rows = [found.groups() for line in export.lines("latin-1") if (found := _SITE.match(line))]
    return pl.DataFrame(rows, ["station", "name", "lat", "lon"], orient="row")
