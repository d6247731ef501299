"""OpenAQ: the Explorer's download, the archive's daily files, and the older API's CSV."""

from collections.abc import Iterator

import polars as pl

from datamodules.ingest.formats.export import Described, Export, cells, column, first_rows
from datamodules.ingest.names import lookup
from datamodules.ingest.panels.zones import checked_zone
from datamodules.ingest.tabular.blocks import Stated

FORMS = (
    ("datetimeLocal", "location_id", "parameter", "value"),
    ("datetime", "location_id", "parameter", "value", "sensors_id"),
    ("local", "locationId", "parameter", "value", "utc"),
    ("local", "location", "parameter", "value", "utc"),
)
"""Each begins with its columns of local times and of stations."""


def recognises(export: Export) -> bool:
    return any(export.header(*form) for form in FORMS)


def read(export: Export) -> Iterator[Described]:
    time, station, *others = next((form for form in FORMS if export.header(*form)), FORMS[0])
    table = export.table(time, station, *others)
    zones = first_rows(table).get_column(
        lookup("timezone", table.columns) or "", default=pl.Series([])
    )
    zone = next(iter(zones.drop_nulls()), "").strip()
    yield Described(
        table,
        Stated(zone=checked_zone(zone) if zone else None),
        time=[time],
        station=[station],
        variable="parameter",
        value="value",
        drop=["datetimeUtc", "utc", "sensors_id", "timezone"],
        missing=["*=-999", "*=-9999"],  # as some providers pass them on
        measured=[],  # others have codes of their own
    )


def together(tables: list[Described]) -> Iterator[Described]:
    """Mass and volume do not convert without the temperature, so each is a variable of its own."""
    pairs = [{"name": cells(t, "parameter"), "units": cells(t, "unit", "units")} for t in tables]
    both = list(zip(tables, pairs, strict=True))
    kinds = pl.concat(first_rows(table).select(**pair).unique() for table, pair in both)
    names = kinds.drop_nulls().unique()["name"]
    twice = names.filter(names.is_duplicated()).to_list()
    for table, pair in both:
        name, units = pair.values()
        own = pl.when(name.is_in(twice)).then(name + "_" + units).otherwise(name)
        yield Described(table, table.stated, add={column(table, "parameter"): own}, **table.keys)
