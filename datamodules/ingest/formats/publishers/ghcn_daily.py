"""NOAA's GHCN-daily: a station's CSV or `.dly` file, and the CSV files by year."""

import re
from collections.abc import Iterator

import polars as pl

from datamodules.common.errors import UserError
from datamodules.ingest.formats.export import Described, Export, by_name, first_rows
from datamodules.ingest.tabular.blocks import LINE, CellTable, Stated

LONG = ["ID", "DATE", "ELEMENT", "DATA_VALUE", "M_FLAG", "Q_FLAG", "S_FLAG", "OBS_TIME"]
UNITS = by_name(
    {
        "0.1 degC": "TMAX TMIN TAVG TOBS TAXN ADPT AWBT MNPN MXPN MDTN MDTX",
        "0.1 mm": "PRCP EVAP MDPR MDEV WESD WESF THIC",
        "0.1 m/s": "AWND WSF1 WSF2 WSF5 WSFG WSFI WSFM",
        "0.1 hPa": "ASLP ASTP",
        "mm": "SNOW SNWD",
        "degrees": "AWDR WDF1 WDF2 WDF5 WDFG WDFI WDFM",
        "%": "RHAV RHMN RHMX PSUN ACMC ACMH ACSC ACSH",
        "min": "TSUN",
    }
)
# A record of `.dly` is an id, a month and an element, then a value and three flags for each day.
KEY_WIDTH, DAY_WIDTH, VALUE_WIDTH, DAYS = 21, 8, 5, 31
_ID = r"[A-Z]{2}[A-Z0-9][A-Z0-9-]{8}"
_DLY = re.compile(rf"\s*{_ID}\d{{6}}[A-Z][A-Z0-9]{{3}}[ \d-]{{5}}")
_BY_YEAR = re.compile(rf'\s*"?{_ID}\W+\d{{8}}\W+[A-Z][A-Z0-9]{{3}}\W+\d')
_SITE = re.compile(rf"({_ID}) +(-?\d+\.\d{{4}}) +(-?\d+\.\d{{4}}) +(-?\d+\.\d) .. (.{{1,30}})")
_KEYS = {"valid": [""], "missing": ["*=-9999"], "time": ["DATE"]}


def resembles(export: Export) -> bool:
    return any(export.header(element, "STATION", "DATE") for element in ("PRCP", *UNITS))


def recognises(export: Export) -> bool:
    if _DLY.match(export.head) or _BY_YEAR.match(export.head) or export.header(*LONG[2:6]):
        return True
    if not (export.header("STATION", "DATE") and resembles(export)):
        return False
    # The monthly and yearly summaries have the same columns, and other flags.
    return bool(re.search(rf"\b{_ID}\b.*\b(\d+[-/.]\w+[-/.]\d+|\d{{8}})\b", export.head))


def read(export: Export) -> Iterator[Described]:
    if export.header("STATION", "DATE"):
        yield _by_station(export.table("STATION", "DATE"))
        return
    if _DLY.match(export.head):
        records = export.table(columns=["record"], separator="|")
        table: CellTable = Described(records, reshape=lambda block: _days(block, records))
    else:
        table = export.table(*LONG[2:6]) if export.header(LONG[2]) else export.table(columns=LONG)
    yield Described(
        table,
        Stated(units=UNITS),
        station=["ID"],
        variable="ELEMENT",
        value="DATA_VALUE",
        flags=["Q_FLAG"],
        drop=["M_FLAG", "S_FLAG", "OBS_TIME"],
        **_KEYS,  # type: ignore[arg-type]
    )


def _by_station(table: CellTable) -> Described:
    """A column per element, whose `_ATTRIBUTES` have the quality flag second."""
    flags = [name for name in table.columns if name.upper().endswith("_ATTRIBUTES")]
    # An order from Climate Data Online is in units of the user's choice, which it does not state.
    # It has its date after the name, where the archive's files have it second.
    values = first_rows(table).select(c for c in table.columns if c in UNITS)
    decimals = any(own.str.contains(r"\d[.,]\d").any() for own in values)
    archive = table.columns[1].upper() == "DATE" and not decimals
    return Described(
        table,
        Stated(units=UNITS if archive else {}),
        add={name: pl.col(name).str.extract("^[^,]*,([^,]*)") for name in flags},
        station=["STATION"],
        flags=["*_ATTRIBUTES"] if flags else [],
        **_KEYS,  # type: ignore[arg-type]
    )


def _days(block: pl.DataFrame, table: CellTable) -> pl.DataFrame:
    """A row for each day of each record."""
    record, day = pl.col("record"), pl.col("day")
    block = block.filter(record.str.strip_chars() != "")
    short = block.filter(record.str.len_chars() < KEY_WIDTH + DAY_WIDTH * (DAYS - 1) + VALUE_WIDTH)
    if short.height:
        raise UserError(f"{table.at(short[LINE][0])} is cut short. Fetch the file again.")
    start = KEY_WIDTH + DAY_WIDTH * day
    days = block.join(pl.DataFrame({"day": range(DAYS)}), how="cross").with_columns(
        ID=record.str.head(11),
        DATE=record.str.slice(11, 6) + (day + 1).cast(pl.String).str.zfill(2),
        ELEMENT=record.str.slice(17, 4),
        DATA_VALUE=record.str.slice(start, VALUE_WIDTH).str.strip_chars(),
        Q_FLAG=record.str.slice(start + VALUE_WIDTH + 1, 1),
    )
    exists = pl.col("DATE").str.to_date("%Y%m%d", strict=False).is_not_null()
    return days.filter(exists | (pl.col("DATA_VALUE") != "-9999")).drop("record", "day")


def sites(export: Export) -> pl.DataFrame | None:
    """`ghcnd-stations.txt`."""
    if not _SITE.match(export.head):
        return None
    rows = [found.groups() for line in export.lines() if (found := _SITE.match(line))]
    return pl.DataFrame(rows, ["station", "lat", "lon", "elevation", "name"], orient="row")
