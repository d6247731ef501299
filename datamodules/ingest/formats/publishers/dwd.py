"""Deutscher Wetterdienst's Climate Data Center: `produkt_*.txt`, with the metadata beside it."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from datamodules.ingest.formats.export import (
    IN_UTC,
    OFFSET,
    Described,
    Export,
    by_name,
    cells,
    column,
)
from datamodules.ingest.tabular.blocks import Stated
from datamodules.ingest.tabular.tables import parts_of

TIMES = ("MESS_DATUM", "MESS_DATUM_BEGINN")
NOT_MEASURED = ["QN", "QN_*", "QUALITAETS_NIVEAU", "STRUKTUR_VERSION", "MESS_DATUM_[EW]*", "eor"]
"""A quality level says how far a value has been checked, not whether it failed."""
WORDS = ["*_I", "*_CSA", "WW_Text"]
"""Who observed a value, and codes spelt out."""
UNITS = by_name(
    {
        "degC": "TT_TU TT TD TT_10 TM5_10 TD_10 TX_10 TN_10 TMK TXK TNK TGK MO_TT MO_TX MO_TN",
        "%": "RF_TU RF_10 UPM",
        "m/s": "F FF FF_10 FX_10 FX FM FX_911",
        "degrees": "D DD DD_10 DX_10",
        "mm": "R1 RS RSK RWS_10 RS_01 MO_RR",
        "hPa": "P P0 PP_10 PM VPM",
        "cm": "SHK_TAG SH_TAG NSH_TAG",
        "h": "SDK SD_10",
        "min": "SD_SO",
    }
)
"""For a table without its `Metadaten_Parameter` file."""
CODES = ["*=-999", "D=990", "DD=990", "V_N=-1", "WW=-1"]
"""No value, a variable wind, a hidden sky, no report."""
PLACE = {
    "lat": "Geogr.Breite",
    "lon": "Geogr.Laenge",
    "elevation": "Stationshoehe",
    "name": "Stationsname",
}
_SITE = re.compile(r"\s*0*(\d+) +\d{8} +\d{8} +(\S+) +(\S+) +(\S+) +(.*?)(?:  |\s*$)")


def recognises(export: Export) -> bool:
    return _is_metadata(export) or any(export.header(time, "STATIONS_ID") for time in TIMES)


def _is_metadata(export: Export) -> bool:
    return Path(export.name).name.startswith("Metadaten_")


def read(export: Export) -> Iterator[Described]:
    if _is_metadata(export):
        return
    table = export.table(TIMES[bool(export.header(TIMES[1]))], "STATIONS_ID", encoding="latin-1")
    time = column(table, *TIMES)
    others = export.beside[:]
    path = Path(export.name)  # unpacked, its metadata end in the same number
    for file in path.parent.glob(f"Metadaten_*_{glob.escape(path.name.rpartition('_')[2])}"):
        others.append(Export(*parts_of(file, export.source)[0], export.context))
    places = {row.pop("station"): row for row in _places(others)}  # the last, if it has moved
    known = export.context.stations.exact  # its lists write 44 as 00044
    ids = {i.lstrip("0"): i for i in known if i.isdigit() and i.lstrip("0") not in known}
    station = cells(table, "STATIONS_ID")
    units = {row["Parameter"]: row["Einheit"] for row in _rows(others, "Einheit", "Parameter")}
    # Times to the minute are in CET until 1999. All others are in UTC.
    cet = cells(table, time).str.contains(r"^19\d{10}$")
    yield Described(
        table,
        Stated(places={ids.get(i, i): row for i, row in places.items()}, units=units | UNITS),
        add={
            OFFSET: pl.when(cet).then(pl.lit("+01:00")).otherwise(IN_UTC[OFFSET]),
            "STATIONS_ID": station.replace(ids) if ids else station,
        },
        time=[time],
        station=["STATIONS_ID"],
        drop=[*NOT_MEASURED, *WORDS],
        decimal=export.decimal,
        missing=CODES,
    )


def _places(files: list[Export]) -> Iterator[dict[str, str]]:
    for row in _rows(files, *PLACE.values(), "Stations_id"):
        yield {"station": row["Stations_id"]} | {key: row[name] for key, name in PLACE.items()}


def _rows(files: list[Export], *names: str) -> Iterator[dict[str, str]]:
    """The rows of those metadata files that have these columns."""
    for other in files:
        if _is_metadata(other) and other.header(*names) == 1:
            header, *rows = (
                [c.strip() for c in line.split(";")] for line in other.lines("latin-1")
            )
            yield from (
                dict(zip(header, r, strict=False)) for r in rows if len(r) >= len(header) - 1
            )


def sites(export: Export) -> pl.DataFrame | None:
    """`Metadaten_Geographie_*.txt` or `*_Beschreibung_Stationen.txt`."""
    if places := list(_places([export])):
        return pl.DataFrame(places)
    if not export.head.startswith("Stations_id von_datum bis_datum"):
        return None
    rows = [found.groups() for line in export.lines("latin-1") if (found := _SITE.match(line))]
    return pl.DataFrame(rows, ["station", "elevation", "lat", "lon", "name"], orient="row")
