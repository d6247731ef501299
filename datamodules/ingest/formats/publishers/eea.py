"""European Environment Agency: the download service's Parquet, and the older service's CSV."""

from collections.abc import Iterator

import polars as pl

from datamodules.ingest.formats.export import OFFSET, Described, Export, all_rows, cells, column
from datamodules.ingest.names import lookup

PARQUET = ("Samplingpoint", "Pollutant", "Start", "Value", "Validity")
OLDER = ("DatetimeBegin", "AirQualityStationEoICode", "AirPollutant", "Concentration", "Validity")
POLLUTANTS = {
    "1": "SO2",
    "5": "PM10",
    "7": "O3",
    "8": "NO2",
    "9": "NOX as NO2",
    "10": "CO",
    "20": "C6H6",
    "35": "NH3",
    "38": "NO",
    "6001": "PM2.5",
}
"""The notations of the vocabulary's commonest codes. Any other keeps its number."""
VALID = ["1", "2", "3", "4"]  # 2 to 4 are valid, but near or below the detection limit
OTHER_COLUMNS = [
    *("End", "DatetimeEnd", "Verification", "ResultTime", "DataCapture", "FkObservationLog"),
    *("AggType", "AveragingTime", "AirPollutantCode", "Sampl*", "Namespace"),
]


def recognises(export: Export) -> bool:
    return bool(export.header(*PARQUET) or export.header(*OLDER))


def read(export: Export) -> Iterator[Described]:
    table = export.table(*(OLDER if export.header(*OLDER) else PARQUET))
    start, pollutant = column(table, "Start", OLDER[0]), column(table, "Pollutant", "AirPollutant")
    daily = cells(table, "AggType", "AveragingTime") == "day"
    add = {
        start: pl.when(daily).then(pl.col(start).str.extract(r"^\s*([^ T]+)")).otherwise(start),
        pollutant: cells(table, pollutant).replace(POLLUTANTS),
        OFFSET: pl.lit("+01:00"),  # in every country and season
    }
    if not lookup(OLDER[1], table.columns):
        add[OLDER[1]] = _station(cells(table, "Samplingpoint"))
    yield Described(
        table,
        add=add,
        time=[start],
        station=[OLDER[1]],
        variable=pollutant,
        value=column(table, "Value", "Concentration"),
        flags=["Validity"],
        valid=VALID,
        drop=OTHER_COLUMNS,
        decimal=None if table.separator == ";" else ".",
        missing=["*=-999", "*=-9999"],
    )


def _station(point: pl.Expr) -> pl.Expr:
    """The station's code in `DE/SPO.DE_DEBB021_NO2`, or all of a point's id that has none."""
    code = point.str.extract(r"^\w\w/(?:.*?[^A-Za-z0-9])??([A-Z]{2}[A-Z0-9]{5})(?:[^A-Za-z0-9]|$)")
    return pl.when(code.str.head(2) == point.str.head(2)).then(code).otherwise(point)


def sites(export: Export) -> pl.DataFrame | None:
    """The table of sampling points, under their stations' codes and under their own ids."""
    spellings = ("Air Quality Station EoI Code", "Sampling Point Id"), (OLDER[1], "SamplingPoint")
    for code, point in spellings:
        if export.header(code, point, "Latitude", "Longitude"):
            table = export.table(code, point)
            place = {"lat": "Latitude", "lon": "Longitude", "elevation": "Altitude"}
            own = cells(table, code).str.head(2) + "/" + cells(table, point)
            rows = all_rows(table).with_columns(**{k: cells(table, c) for k, c in place.items()})
            ids = (_station(own), cells(table, code))
            return pl.concat(rows.select(*place, station=station) for station in ids)
    return None
