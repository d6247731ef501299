"""From the thresholds of the settings to events, with percentiles of the training period."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from datamodules.common.errors import UserError, suggestion
from datamodules.derived import Derived
from datamodules.splits import Period
from datamodules.station_data import StationData
from datamodules.store.source import Source
from wlstme.evaluation.events import OWN, Event
from wlstme.evaluation.settings import EvaluationSettings

SLAB_VALUES = 4_000_000
MOST_VALUES = 4_000_000
"""The sample that a training percentile is taken from."""
HELD_VALUES = 16_000_000


def slabs(data: StationData, period: Period) -> Iterator[tuple[int, int]]:
    """The period in ranges of steps that are cheap to read for all stations."""
    length = max(1, SLAB_VALUES // len(data.graph.ids))
    for start, stop in period.ranges:
        yield from ((first, min(first + length, stop)) for first in range(start, stop, length))


def read(
    source: Source,
    quantity: str | Derived,
    start: int,
    stop: int,
    stations: np.ndarray | None = None,
) -> np.ndarray:
    """A target on (time, station), or a derived quantity at the last step of each period."""
    if isinstance(quantity, str):
        return source.read(quantity, start, stop, stations).T
    values = source.read(quantity.of, start - quantity.reach(source.clock), stop, stations)
    return quantity.series(source.clock, values.T, stop)


def require_attributes(settings: EvaluationSettings, source: Source) -> None:
    """Refuse thresholds that name no numeric attribute of the stations."""
    for side in ("above", "below"):
        given = getattr(settings, side)
        for limits in given.values() if isinstance(given, dict) else [given]:
            for name in (one for one in limits if isinstance(one, str) and one[-1] != "%"):
                _attribute(source, name, side)


def _attribute(source: Source, name: str, side: str) -> np.ndarray:
    known = [
        str(n) for n, values in source.dataset.variables.items() if values.dims == ("station",)
    ]
    if name not in known:
        raise UserError(
            f"evaluation.{side}: '{name}' is not a number, a percentile such as 99% or own 99%, or "
            f"an attribute of the stations. {suggestion(name, known)}"
        )
    given = pd.Series(source.attribute(name)).replace("", np.nan)
    values = pd.to_numeric(given, errors="coerce")
    if values.isna().all() or (values.isna() & given.notna()).any():
        raise UserError(f"evaluation.{side}: the attribute {name} must hold numbers, or blanks.")
    return values.to_numpy(float)


def events_of(
    data: StationData,
    training: Period,
    settings: EvaluationSettings,
    name: str,
    derived: Derived | None = None,
) -> list[Event]:
    """The events that the settings ask for, of a target or a derived quantity."""
    events, pooled = [], cache(lambda: _training_values(data, training, derived or name))
    for side in ("above", "below"):
        for limit in settings.of(side, name) or []:
            if not isinstance(limit, str):
                events.append(Event(side, float(limit)))
            elif not limit.endswith("%"):
                events.append(_by_station(data, side, limit, _attribute(data.source, limit, side)))
            elif limit.startswith("own "):
                own = _own_percentiles(data, training, derived or name, float(limit[4:-1]))
                events.append(_by_station(data, side, OWN + limit[4:-1], own))
            else:
                if not (values := pooled()).size:
                    raise UserError(
                        f"evaluation.{side}: {name} has no training value, so no {limit}."
                    )
                events.append(Event(side, float(f"{np.percentile(values, float(limit[:-1])):.5g}")))
    return events


def _by_station(data: StationData, side: str, label: str, values: np.ndarray) -> Event:
    known = pd.Series(values, data.graph.ids, float).dropna().to_dict()
    return Event("above" if side == "above" else "below", None, label, known)


def _own_percentiles(
    data: StationData, training: Period, quantity: str | Derived, percent: float
) -> np.ndarray:
    """From all of each station's values. A hidden station has none."""
    found, visible = np.full(len(data.graph.ids), np.nan), np.flatnonzero(~data.graph.hidden)
    steps = sum(stop - start for start, stop in training.ranges)
    parts = min(len(visible), -(-len(visible) * steps // HELD_VALUES))
    for stations in np.array_split(visible[np.argsort(data.source.columns[visible])], parts):
        values = np.concatenate(
            [read(data.source, quantity, *r, stations) for r in training.ranges]
        )
        found[stations] = pd.DataFrame(values).quantile(percent / 100)
    return found


def _training_values(data: StationData, training: Period, quantity: str | Derived) -> np.ndarray:
    cells = len(data.graph.ids) * sum(stop - start for start, stop in training.ranges)
    cells //= 1 if isinstance(quantity, str) else quantity.length(data.schema.clock)
    random, parts = np.random.default_rng(0), []
    for start, stop in slabs(data, training):
        values = read(data.source, quantity, start, stop).T[~data.graph.hidden]
        values = values[~np.isnan(values)]
        size = -(-len(values) * MOST_VALUES // max(cells, 1))
        parts.append(values if size >= len(values) else random.choice(values, size))
    return np.concatenate(parts)
