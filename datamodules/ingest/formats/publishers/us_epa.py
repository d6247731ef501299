"""US EPA's AirData: the daily download by pollutant, and the hourly and daily files by year."""

from collections.abc import Iterator

import polars as pl

from datamodules.ingest.formats.export import OFFSET, Described, Export, all_rows, cells, column
from datamodules.ingest.panels.zones import offset_name
from datamodules.ingest.tabular.blocks import CellTable

DAILY = ("POC", "Date", "Site ID")
BY_YEAR = ("POC", "State Code", "County Code", "Parameter Code")
API = ("POC", "state_code", "county_code", "parameter_code")
STATION = "Site ID"
NOT_MEASURED = ["POC", "*Obs*Count", "Percent*Complete", "*Code", "Source", "Method*", "AQS*"]
PLACE = ["Latitude", "Longitude", "Local Site Name", "State Name", "County Name"]
# A site may have several instruments (POC), which are averaged.
_KEYS = {"station": [STATION], "duplicates": "mean"}


def recognises(export: Export) -> bool:
    return bool(_header(export))


def _header(export: Export) -> tuple[str, ...] | None:
    forms = (DAILY, ("POC", "Date", "AQS_SITE_ID"), BY_YEAR, API)
    return next((form for form in forms if export.header(*form)), None)


def read(export: Export) -> Iterator[Described]:
    form = _header(export) or DAILY
    table = export.table(*form)
    yield _by_year(table) if form in (BY_YEAR, API) else _by_pollutant(table, form[-1])


def together(tables: list[Described]) -> Iterator[Described]:
    """Each pollutant has an index of its own, under one name. Several are told apart."""
    own = [next((c for c in t.columns if c.endswith("Concentration")), "") for t in tables]
    for table, name in zip(tables, own, strict=True):
        index = [c for c in table.columns if "AQI" in c and name and len({*own} - {""}) > 1]
        rename = {c: f"{c} of {name.removesuffix(' Concentration')}" for c in index}
        yield Described(table, table.stated, rename=rename, **table.keys)


def _by_pollutant(table: CellTable, station: str) -> Described:
    return Described(
        table,
        # A spreadsheet drops the zero that begins the codes of the first states.
        add={STATION: cells(table, station).str.replace(r"^(\d{8})$", "0$1")},
        time=["Date"],
        date_order="month-first",
        drop=NOT_MEASURED,
        **_KEYS,  # type: ignore[arg-type]
    )


def _by_year(table: CellTable) -> Described:
    names = {name: name.replace("_", " ").title().replace("Gmt", "GMT") for name in table.columns}
    table = Described(table, rename=names)
    parts = (("State Code",), 2), (("County Code",), 3), (("Site Num", "Site Number"), 4)
    name = cells(table, "Parameter Name", "Parameter")
    add = {STATION: pl.concat_str(cells(table, *own).str.zfill(width) for own, width in parts)}
    if "Time Local" in table.columns:
        local, utc = (
            cells(table, f"Time {clock}").str.extract(r"(\d+)").cast(pl.Int32)
            for clock in ("Local", "GMT")
        )
        hours = {h % 24: offset_name(3600 * h) for h in range(-12, 12)}
        add[OFFSET] = ((local - utc) % 24).replace_strict(hours, default=None)
        time, value = ["Date Local", "Time Local"], "Sample Measurement"
    else:
        add["Remark"] = _not_the_daily_mean(table, name)
        time, value = ["Date Local"], "Arithmetic Mean"
    used = [*PLACE, *time, value, column(table, "Parameter Name", "Parameter"), "Units Of Measure"]
    return Described(
        table,
        add=add,
        time=time,
        variable=used[-2],
        value=value,
        flags=["Remark"],
        valid=[""],
        drop=[name for name in table.columns if name not in used],
        **_KEYS,  # type: ignore[arg-type]
    )


def _not_the_daily_mean(table: CellTable, name: pl.Expr) -> pl.Expr:
    """A day comes again without its exceptional events, and as a mean of longer means. For ozone,
    the mean of 8-hour means is all there is."""
    longer = cells(table, "Sample Duration").str.contains("^[38]-HR") & (name != "Ozone")
    excluded = cells(table, "Event Type").str.contains("Excluded")
    return pl.when(excluded).then(pl.lit("Excluded")).when(longer).then(pl.lit("smoothed"))


def sites(export: Export) -> pl.DataFrame | None:
    """`aqs_sites.csv`."""
    parts = {"State Code": 2, "County Code": 3, "Site Number": 4}
    if not export.header(*parts, "Latitude", "Longitude", "Elevation"):
        return None
    table = export.table(*parts)
    return all_rows(table).select(
        station=pl.concat_str(cells(table, part).str.zfill(width) for part, width in parts.items()),
        lat=cells(table, "Latitude"),
        lon=cells(table, "Longitude"),
        elevation=cells(table, "Elevation"),
    )
