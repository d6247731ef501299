"""Forecast files, of any kind that `forecast` writes, read back as one table."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from datamodules.common.console import say
from datamodules.common.errors import UserError, counted, listing
from datamodules.common.files import check_version, read_json
from datamodules.common.text import fold
from datamodules.config import MAX_HORIZON
from datamodules.derived import Derived
from datamodules.ingest import dates
from datamodules.ingest.numbers import BLANKS, decimal_mark, to_number
from datamodules.ingest.tabular.tables import read_table
from datamodules.store.clock import Clock
from datamodules.store.opening import is_zarr, station_id
from wlstme.forecasting.outputs import FORECAST_VERSION, VERSION_KEY, WRITERS, as_table

ForecastLike: TypeAlias = str | os.PathLike[str] | xr.Dataset

KEYS = ["variable", "issued", "lead", "station"]
NEEDED = ["station", "issued", "time", "lead", "variable", "forecast"]
QUANTILE = re.compile(r"q(0\.\d+|\d(?:\.\d+)?e-\d+)")
OF_EVENT = re.compile(r"(p|warn|threshold)_((?:above|below)_.+)")
MAX_ROWS = 50_000_000
SAME_STORE = "Give a store like the one that was forecast from."


def read_forecasts(forecasts: Sequence[ForecastLike], clock: Clock) -> pd.DataFrame:
    """A row for each of the `KEYS`, with `issued` and `aimed` as steps of the store's clock.

    A folder stands for all forecasts under it. Of one that was issued twice, the last counts.
    """
    tables, rows = [], 0
    for forecast in [one for given in forecasts for one in _members(given)]:
        tables.append(_read(forecast, clock))
        if (rows := rows + len(tables[-1])) > MAX_ROWS:
            raise UserError(f"The files hold over {MAX_ROWS:,} rows. Verify fewer at a time.")
    if not rows:
        raise UserError("There is no forecast to verify.")
    table = pd.concat(tables, ignore_index=True).drop_duplicates([*KEYS, "forecast"], keep="last")
    if revised := int((earlier := table.duplicated(KEYS, keep="last")).sum()):
        say(f"{counted(revised, 'forecast')} differ in a later file, which counts.")
    return table[~earlier].reset_index(drop=True)


def _members(given: ForecastLike) -> list[Path | xr.Dataset]:
    if isinstance(given, xr.Dataset):
        return [given]
    if not (path := Path(given)).exists():
        raise UserError(f"There is no forecast file {path}.")
    if path.is_file() or is_zarr(path):
        return [path]
    kinds = set(WRITERS) - {".html"}
    return [
        member
        for inside in sorted(path.glob("[!.]*"))
        if inside.suffix.lower() in kinds or _holds_forecasts(inside)
        for member in _members(inside)
    ]


def _holds_forecasts(path: Path) -> bool:
    """A folder, unless it is a link, which could lead in a circle, or an earlier verification."""
    return path.is_dir() and not (path.is_symlink() or (path / "about.json").exists())


def _read(forecast: Path | xr.Dataset, clock: Clock) -> pd.DataFrame:
    name = "The dataset" if isinstance(forecast, xr.Dataset) else str(forecast)
    cells = _cells(forecast, name)
    cells = cells.rename(columns=_column)
    if absent := [column for column in NEEDED if column not in cells]:
        raise UserError(f"{name} lacks the columns {listing(absent)}, which `forecast` writes.")
    if cells.columns.has_duplicates:
        raise UserError(
            f"{name} has the column {cells.columns[cells.columns.duplicated()][0]} twice."
        )
    cells = cells[(cells["issued"] != "") | (cells["time"] != "")]  # a spreadsheet's totals
    numeric = [c for c in cells if QUANTILE.fullmatch(c) or OF_EVENT.fullmatch(c)]
    table = _numbers(cells[["lead", "forecast", *numeric]], name)
    cells = cells.assign(definition=cells["definition"].fillna("") if "definition" in cells else "")
    # Text loses the apostrophe that a spreadsheet needed.
    for column in ("station", "variable", "definition"):
        codes, texts = cells[column].factorize(use_na_sentinel=False)
        plain = [re.sub(r"^'(?=\s*[=+\-@'])", "", station_id(text)) for text in texts]
        table[column] = np.array(plain, object)[codes]
    issued, aimed = _times(cells[["issued", "time"]], name, clock)
    table["issued"] = steps = clock.steps(issued)
    lead = table["lead"].fillna(-1).to_numpy(int)
    first, last = _spans(table["definition"], steps, lead, clock, name)
    wrong = (clock.times(steps) != issued) | (clock.times(first) != aimed) | (lead < 0)
    if wrong.any():
        row = int(wrong.argmax())
        raise UserError(
            f"{_place(name, cells, row)}: {cells['time'].iloc[row]} is not lead "
            f"{cells['lead'].iloc[row]} after {cells['issued'].iloc[row]} in the store's steps of "
            f"{clock}. {SAME_STORE} A derived quantity needs its column definition."
        )
    table = table.assign(lead=lead, aimed=last).replace([np.inf, -np.inf], np.nan)
    if blank := int(table["forecast"].isna().sum()):
        say(f"{name} has {counted(blank, 'row')} without a forecast, which cannot be verified.")
    return table.dropna(subset="forecast")


def _column(header: object) -> str:
    """A column's name however it is typed, except that an attribute keeps its spelling."""
    name = str(header).strip()
    return name if OF_EVENT.fullmatch(name) else fold(name).replace(" ", "_")


def _spans(
    definitions: pd.Series, issues: np.ndarray, leads: np.ndarray, clock: Clock, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """The first and last step that each row forecasts."""
    first, last = issues + leads, issues + leads
    for text in set(definitions) - {""}:
        if (derived := Derived.described(text)).misfit(clock):
            raise UserError(f"{name}: the store's steps of {clock} make no {text}. {SAME_STORE}")
        rows = np.flatnonzero(definitions == text)
        horizon = min(leads[rows].max(initial=0) * derived.length(clock), MAX_HORIZON)
        edges = derived.edges(clock, horizon, issues[rows])
        at = np.arange(len(rows)), leads[rows].clip(0, edges.shape[1] - 2)
        first[rows], last[rows] = edges[at] + 1, edges[:, 1:][at]
    return first, last


def _cells(forecast: Path | xr.Dataset, name: str) -> pd.DataFrame:
    suffix = "" if isinstance(forecast, xr.Dataset) else forecast.suffix.lower()
    try:
        if suffix in (".nc", ".zarr"):
            engine = "zarr" if suffix == ".zarr" else "netcdf4"
            forecast = xr.load_dataset(forecast, engine=engine)
        if isinstance(forecast, xr.Dataset):
            check_version(int(forecast.attrs[VERSION_KEY]), FORECAST_VERSION, name)
            return as_table(forecast)
        if suffix == ".parquet":
            return pd.read_parquet(forecast)
        if suffix == ".geojson":
            return pd.DataFrame([point["properties"] for point in read_json(forecast)["features"]])
        if suffix != ".html":
            return read_table(forecast, expected=NEEDED)
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise UserError(f"{name} is not a whole table or dataset that `wlstme forecast` wrote.")


def _place(name: str, cells: pd.DataFrame, row: int) -> str:
    return f"{name}, line {cells.index[row]}" if cells.index.name == "line" else name


def _numbers(cells: pd.DataFrame, name: str) -> pd.DataFrame:
    """The quick way for plain numbers, and ingest's for what a spreadsheet made of them."""
    try:
        return cells.replace("", np.nan).astype(np.float32)
    except (ValueError, TypeError):
        texts = cells.astype(str).fillna("").to_numpy()
    mark, values = decimal_mark(texts.ravel().tolist()), np.full(texts.shape, np.nan, np.float32)
    for (row, column), text in np.ndenumerate(texts):
        if fold(text) not in BLANKS:
            place = _place(name, cells, row)
            if (number := to_number(text, mark, place)) is None:
                raise UserError(
                    f"{place}: '{text:.40}' under {cells.columns[column]} is no number."
                )
            values[row, column] = number
    return pd.DataFrame(values, cells.index, cells.columns)


def _times(cells: pd.DataFrame, name: str, clock: Clock) -> np.ndarray:
    """On (column, row), on the store's own axis."""
    codes, distinct = pd.factorize(cells.to_numpy().ravel(), use_na_sentinel=False)
    texts, seconds = [str(time) for time in distinct], []
    order = next(filter(None, (dates.proven_order(t) for t in texts if not t[:4].isdigit())), None)
    for code, text in enumerate(texts):
        try:
            stamp = dates.parse_stamp(text, order)
        except dates.OrderUnknown:
            stamp = None
        if stamp is None or (stamp.offset is not None and not clock.zone):
            place = _place(name, cells, int(np.argmax(codes == code)) // cells.shape[1])
            raise UserError(
                f"{place}: '{text:.40}' has a zone, and the store's times have none."
                if stamp
                else f"{place}: write the time '{text:.40}' year first, as `forecast` does."
            )
        seconds.append(stamp.wall - (stamp.offset or 0))
    return np.array(seconds, "datetime64[s]")[codes].reshape(cells.shape).T
