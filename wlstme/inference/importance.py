"""Permutation importance for any model: how its error rises when an input comes from elsewhere."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from datamodules.graph import Graph
from datamodules.schema import Schema
from datamodules.splits import Periods
from datamodules.station_data import StationData
from datamodules.store.source import Source
from datamodules.store.weather_runs import RUNS_SUFFIX
from datamodules.tables import LiveTable
from wlstme.inference.blocks import Blocks
from wlstme.models import Model

BLOCKS = 8
BLOCK_FORECASTS = 2_500
"""A block is shorter if its stations, times and leads would make more forecasts than this."""
STREAM_FACTOR = 8
"""A stream network gives all leads at once, and pays for a warm-up in each block."""
MOST_PASSES = 160
"""With many inputs there are fewer blocks, down to two."""


class _Swapped:
    """A source in which the variables `names` come from `shift` steps later. It reads each part of
    the store once, since every pass over a block asks for the same."""

    def __init__(self, source: Source, shift: int) -> None:
        self._source, self._shift = source, shift
        self._kept: dict[tuple, np.ndarray] = {}
        self.names: Sequence[str] = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def read(
        self, name: str, start: int, stop: int, stations: np.ndarray | None = None
    ) -> np.ndarray:
        return self._read("read", name, start, stop, stations)

    def read_ahead(
        self, name: str, start: int, stop: int, horizon: int, stations: np.ndarray | None = None
    ) -> np.ndarray:
        return self._read("read_ahead", name, start, stop, stations, horizon)

    def _read(
        self, method: str, name: str, start: int, stop: int, stations: np.ndarray | None, *more: int
    ) -> np.ndarray:
        shift = self._shift * (name in self.names or name.removesuffix(RUNS_SUFFIX) in self.names)
        arguments = (name, start + shift, stop + shift, *more)
        key = (*arguments, None if stations is None else stations.tobytes())
        if key not in self._kept:
            self._kept[key] = getattr(self._source, method)(*arguments, stations)
        return self._kept[key].copy()


def _groups(schema: Schema) -> dict[str, list[str]]:
    """The inputs that are swapped together, by their label. The wind is one input."""
    wind = schema.wind if set(schema.wind) <= set(schema.inputs) else []
    groups = {name: [name] for name in schema.inputs if name not in wind}
    return groups | ({", ".join(wind): wind} if wind else {})


def _shuffled(data: StationData, name: str, random: np.random.Generator) -> Graph:
    """The graph with one attribute dealt out anew among the stations."""
    stations = data.schema.stations
    values = [stations.attributes[name][i] for i in random.permutation(len(stations.ids))]
    stations = replace(stations, attributes=stations.attributes | {name: values})
    return Graph(replace(data.schema, stations=stations), data.source, data.graph.hidden)


def _shift(span: tuple[int, int], times: np.ndarray, day: int, random: np.random.Generator) -> int:
    """Whole days to a random one of `times`, outside the span if there is such a time."""
    shifts = times - span[0]
    for allowed in (shifts % day == 0, True):
        if (far := shifts[allowed & (np.abs(shifts) >= span[1] - span[0])]).size:
            return int(random.choice(far))
    return int(shifts[0])


def _block_errors(
    model: Model,
    data: StationData,
    stations: np.ndarray,
    span: tuple[int, int],
    shift: int,
    passes: list[tuple[list[str], Graph]],
) -> tuple[np.ndarray, np.ndarray]:
    """Summed absolute errors on (as it is and with each input swapped, target), and their counts."""
    observed = data.targets(stations, *span).transpose(1, 3, 0, 2)
    source: Any = _Swapped(data.source, shift)
    errors = []
    for source.names, graph in passes:
        changed = copy.copy(data)
        changed.source, changed.graph, changed.table = source, graph, LiveTable(graph, source)
        point = model.predict(changed, graph.tile(stations), *span).point
        errors.append(np.nansum(np.abs(point - observed), axis=(0, 1, 2), dtype=float))
    return np.array(errors), np.isfinite(observed).sum(axis=(0, 1, 2))


def permutation_importance(model: Model, data: StationData, periods: Periods) -> dict[str, Any]:
    """Each input's relative rise in validation MAE, with its standard error over the blocks.

    An input is swapped as a whole series, at all stations at once, so that it stays realistic.
    """
    schema, random = data.schema, np.random.default_rng(0)
    inputs, ranges = [*_groups(schema), *schema.static], data.issue_ranges(periods.validation)
    if model.forecast_seconds or not (inputs and ranges):
        return {}
    forecasts = BLOCK_FORECASTS / len(schema.leads) * (STREAM_FACTOR if model.warm_up else 1)
    sample = Blocks(model, data, periods.validation, forecasts=forecasts)
    count = int(np.clip(MOST_PASSES // len(inputs), 2, BLOCKS))
    times = np.concatenate([np.arange(*r) for r in data.issue_ranges(periods.training) + ranges])
    passes = [(names, data.graph) for names in [[], *_groups(schema).values()]]
    passes += [([], _shuffled(data, name, random)) for name in schema.static]
    blocks = []
    for stations, start, stop in sample.sample(count):
        span = start, stop
        shift = _shift(span, times, schema.clock.per_day, random)
        blocks.append(_block_errors(model, data, stations, span, shift, passes))
    errors, counts = (np.array(part) for part in zip(*blocks, strict=True))
    targets = {
        name: _rises(errors[..., number]) | {"count": int(counts[:, number].sum())}
        for number, name in enumerate(schema.targets)
    }
    return {"inputs": inputs, "targets": targets}


def _rises(errors: np.ndarray) -> dict[str, list[float]]:
    """The pooled ratio and its standard error, from errors on (block, pass)."""
    own, added = errors[:, :1], errors[:, 1:] - errors[:, :1]
    total, blocks = own.sum() or np.inf, len(errors)
    rise = added.sum(axis=0) / total
    spread = np.sqrt(np.square(added - rise * own).sum(axis=0) * blocks / max(blocks - 1, 1))
    return {"rise": rise.tolist(), "standard_error": (spread / total).tolist()}
