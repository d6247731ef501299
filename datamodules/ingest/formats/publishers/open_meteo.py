"""Open-Meteo's CSV: a table of places, then one for each step that was asked for."""

import re
from collections.abc import Iterator

import polars as pl

from datamodules.common.errors import UserError
from datamodules.ingest.formats.export import OFFSET, Described, Export, all_rows, cells, column
from datamodules.ingest.panels.zones import checked_zone, offset_name
from datamodules.ingest.tabular.blocks import Stated

PLACES = ("utc_offset_seconds", "latitude", "longitude", "timezone")
ID = "location_id"
_NAME_AND_UNITS = re.compile(r"(.+?) \((.*)\)")
_BY_PLACE = re.compile(r"[\d.]+[NS][\d.]+[EW]")


def recognises(export: Export) -> bool:
    return bool(export.header(*PLACES))


def read(export: Export) -> Iterator[Described]:
    first, *tables = export.sections(PLACES, ["time"])
    if not tables or not export.header(*PLACES) or not (rows := all_rows(first).to_dicts()):
        raise UserError(f"{export.name} lacks its table of places, or its table of times.")
    rows = [{key.lower(): text for key, text in row.items()} for row in rows]
    places = {
        row.get(ID) or _site(export, row): {
            "lat": row["latitude"],
            "lon": row["longitude"],
            "elevation": row.get("elevation", ""),
        }
        for row in rows
    }
    # All times keep the offset of the day of the download, even across a change of the clocks.
    offsets = [offset_name(int(_number(export, row, PLACES[0]))) for row in rows]
    zone = checked_zone(re.sub("(?i)^GMT", "UTC", rows[0]["timezone"]))
    if len(tables) > 1 and all_rows(tables[0]).height == len(places):
        export.context.summary.drop("rows of current weather", len(places), export.name)
        tables = tables[1:]
    for table in tables:
        split = [found for name in table.columns if (found := _NAME_AND_UNITS.fullmatch(name))]
        offset, site = pl.lit(offsets[0]), None if ID in rows[0] else next(iter(places))
        if not site:
            offset = cells(table, ID).replace_strict(list(places), offsets, default=None)
        epoch = cells(table, "time").cast(pl.Int64, strict=False)  # with timeformat=unixtime
        clock = pl.from_epoch(epoch).dt.to_string("%Y-%m-%dT%H:%MZ")
        yield Described(
            table,
            Stated(site, zone, places, {name[1]: name[2] for name in split}),
            add={OFFSET: offset, column(table, "time"): pl.coalesce(clock, cells(table, "time"))},
            rename={name[0]: name[1] for name in split},
            time=["time"],
            station=None if site else [ID],
            drop=["sunrise", "sunset"],
        )


def _site(export: Export, row: dict[str, str]) -> str:
    """A known station that the file is about, or else a name such as 52.55N13.41E."""
    known = export.context.site_of(export.name)
    if known in export.context.stations and not _BY_PLACE.fullmatch(known):
        return known
    lat, lon = _number(export, row, "latitude"), _number(export, row, "longitude")
    return f"{abs(lat):.2f}{'NS'[lat < 0]}{abs(lon):.2f}{'EW'[lon < 0]}"


def _number(export: Export, row: dict[str, str], name: str) -> float:
    if not re.fullmatch(r"[-+]?\d+([.,]\d*)?", text := row[name].replace("−", "-")):
        raise UserError(f"{export.name}: '{text:.40}' under {name} is not a number.")
    return float(text.replace(",", "."))
