"""USGS Water Data: tab-separated RDB files of any number of sites, and the newer API's CSV."""

import re
from collections.abc import Iterator

import polars as pl

from datamodules.ingest.formats.export import (
    Described,
    Export,
    all_rows,
    by_name,
    cells,
    column,
    first_rows,
)
from datamodules.ingest.names import matches
from datamodules.ingest.tabular.blocks import CellTable, Stated

RDB = ("site_no", "datetime")
API = ("monitoring_location_id", "parameter_code", "time", "value")
UNITS = by_name(
    {
        "ft3/s": "00060 72137",
        "ft": "00065 72019 62610 62611 62614 62615 63160",
        "degC": "00010 00020",
        "in": "00045",
        "uS/cm": "00095",
        "mg/l": "00300 80154",
    }
)
"""By parameter code."""
NO_VALUE = "Ice Eqp Ssn Bkw Dis Rat Mnt Fld Dry Pr Pmp Tst [*][*][*] *=-999999".split()  # noqa: SIM905
ZONES = by_name(
    {
        "America/New_York": "EDT EST",
        "America/Chicago": "CDT CST",
        "America/Denver": "MDT",  # Arizona has MST all year
        "America/Los_Angeles": "PDT PST",
        "America/Anchorage": "AKDT AKST",
    }
)
OFFSETS = {"CST": "-06:00", "AST": "-04:00", "ADT": "-03:00", "GST": "+10:00", "SST": "-11:00"}
"""The names that mean other zones elsewhere."""
_SERIES = re.compile(r"\d+_((\d{5})(?:_\d{5})?)")  # the site's own number, parameter, statistic
_WIDTH = r"^\s*\d+[sdn]\s*$"  # as in the row under the header
_SITE = re.compile(r"^#\s+[A-Z]+\d* (\d{8,15}) (.+?)[\s,;]*$", re.M)


def recognises(export: Export) -> bool:
    return bool(export.header(*RDB, "agency_cd") or export.header(*API))


def read(export: Export) -> Iterator[Described]:
    if export.header(*API):
        yield _from_api(export.table(*API))
        return
    names = dict(_SITE.findall(export.head))
    for table in map(_without_widths, export.sections(RDB)):
        series = [found for name in table.columns if (found := _SERIES.fullmatch(name))]
        shared = [found[1] for found in series]
        new = {s[0]: s[0] if shared.count(s[1]) > 1 else _name(export, s[0], s[1]) for s in series}
        if (first := first_rows(table)).is_empty():  # a site without values in the period
            continue
        clocks = first["tz_cd"].unique().to_list() if "tz_cd" in table.columns else []
        here = first[column(table, "site_no")].unique()
        yield Described(
            table,
            Stated(
                zone=next((ZONES[clock] for clock in clocks if clock in ZONES), None),
                places={site: {"station_nm": names[site]} for site in here if site in names},
                units={new[found[0]]: UNITS.get(found[2], "") for found in series},
            ),
            add={"tz_cd": cells(table, "tz_cd").replace(OFFSETS)} if clocks else {},
            rename=new,
            time=["datetime"],
            station=["site_no"],
            drop=["[0-9]*_cd"],  # approved, provisional or estimated: none marks a bad value
            missing=NO_VALUE,
            read_as={"ZFl": 0},  # zero flow
        )


def _name(export: Export, written: str, shared: str) -> str:
    """A series goes by what all sites share of its name, unless the user has named it in full."""
    source = export.source
    patterns = [*source.keep, *source.drop, *source.rename, *source.convert, *source.shift]
    named = any(matches(written, [p]) and not matches(shared, [p]) for p in patterns)
    return written if named or written in export.context.variables else shared


def _without_widths(table: CellTable) -> CellTable:
    site = column(table, "site_no")
    widths = pl.col(site).str.contains(_WIDTH).fill_null(False)
    filled = pl.any_horizontal(pl.col(pl.String).is_not_null())
    ids = {site: pl.col(site).str.replace(r"^(\d{7})$", "0$1")}  # a spreadsheet drops the zero
    return Described(table, reshape=lambda block: block.filter(filled & ~widths), add=ids)


def _from_api(table: CellTable) -> Described:
    name = cells(table, "parameter_code").str.zfill(5)
    if "statistic_id" in table.columns:  # 00011 is an instantaneous value
        statistic = cells(table, "statistic_id").str.zfill(5).replace("00011", None)
        name = pl.concat_str(name, statistic, separator="_", ignore_nulls=True)
    used = [*API, "unit_of_measure", "x", "y"]
    return Described(
        table,
        add={API[0]: cells(table, API[0]).str.strip_prefix("USGS-"), API[1]: name},
        rename={old: new for old, new in (("x", "lon"), ("y", "lat")) if old in table.columns},
        time=["time"],
        station=[API[0]],
        variable=API[1],
        value="value",
        drop=[name for name in table.columns if name not in used],
        missing=NO_VALUE,
    )


def sites(export: Export) -> pl.DataFrame | None:
    """The site service's table."""
    names = {"site_no": "station", "dec_lat_va": "lat", "dec_long_va": "lon"}
    if not export.header(*names):
        return None
    table = _without_widths(export.sections(list(names))[0])
    rows = all_rows(table).rename({column(table, old): new for old, new in names.items()})
    return rows.drop("lat_va", "long_va", strict=False)
