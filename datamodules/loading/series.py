"""Batches of single series, for a network that is tied to no store.

Each is a stream of one station and one issue time without a state, so training treats it like any.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from datamodules.anchors import Piece
from datamodules.graph import Tile
from datamodules.loading.passes import Passes
from datamodules.loading.streams import GOLDEN, Arrays, StreamPlan, Streams
from datamodules.series import pool
from datamodules.series.parts import beside, part_of, tile_windows
from datamodules.series.pool import PAST, Pool, Wanted
from datamodules.station_data import StationData

Draw = Callable[[np.random.Generator, int], Wanted]
LEADS = 24
"""The most leads that a batch learns from."""
MOST_VALUES = 50_000_000
"""Fine-tuning learns from the newest times that have so many."""
VALIDATED, PASS = 4_096, 512
"""About the forecasts of a validation, and the most in one pass."""


class SeriesStreams(Streams):
    """Forecasts that `draw` picks from the seed and the step alone."""

    def __init__(self, data: StationData, plan: StreamPlan, series: Pool, draw: Draw) -> None:
        self.data, self.plan, self.pool, self.draw, self.size = data, plan, series, draw, 1

    def batches(
        self, step: int, streams: range, reader: Executor | None = None
    ) -> Iterator[Arrays]:
        count, horizon = len(streams), self.pool.width - PAST
        blank = {"identity": np.zeros((count, 1), np.int64), "carry": np.zeros(count, bool)}
        for number in itertools.count(step):
            random = np.random.default_rng([self.plan.seed, number])
            index = self.pool.index(self.draw(random, self.plan.streams))
            mine = {name: array[streams.start : streams.stop] for name, array in index.items()}
            yield mine | blank | {"leads": some_leads(horizon, random.random(LEADS))}

    def blocks(self) -> Iterator[Arrays]:
        yield self.pool.held

    def gather(self, index: Mapping[str, Any], held: Mapping[str, Any]) -> dict[str, Any]:
        batch = pool.gather(index, held, lambda values, width: values.unfold(0, width, 1))
        return with_targets(batch, index["identity"])


@dataclass(frozen=True)
class SeriesPasses(Passes):
    """The targets of one store. A validation's few passes sample the issue times that they span."""

    indexable: ClassVar[bool] = False

    def pieces(self, data: StationData, stations: int, start: int, stop: int) -> list[Piece]:
        cuts = np.unique(np.linspace(start, stop, 1 + VALIDATED // PASS).astype(int)).tolist()
        return [Piece(first, first, last) for first, last in itertools.pairwise(cuts)]

    def batch(self, data: StationData, tile: Tile, piece: Piece) -> Arrays:
        targets, stations = len(data.schema.targets), tile.stations
        count = max(PASS // (len(data.graph.ids) * targets), 1)
        spread = (piece.first + np.arange(count)) * GOLDEN % 1  # over all hours
        times = np.unique(piece.first + (spread * (piece.stop - piece.first)).astype(int))
        (batch,) = tile_windows(data, stations, times, count * len(stations) * targets)
        stations = np.tile(stations, len(times))[:, None]
        batch = with_targets(batch, stations)
        return batch | {"scored": ~data.graph.hidden[stations, None]}

    def streams(
        self, data: StationData, ranges: list[tuple[int, int]], plan: StreamPlan
    ) -> Streams:
        schema, stations = data.schema, np.flatnonzero(~data.graph.hidden)
        times = np.sort(np.concatenate([np.arange(*span) for span in ranges]))
        times = times[times >= times[-1] - MOST_VALUES // (len(stations) * len(schema.inputs))]
        start = max(int(times[0]) - pool.reach(schema.clock.duration), data.source.start)
        part, times = part_of(data, stations, start, times[-1] + 1 + schema.horizon), times - start

        def draw(random: np.random.Generator, count: int) -> Wanted:
            targets = random.integers(len(schema.targets), size=count)
            station, time = random.integers(len(stations), size=count), random.choice(times, count)
            return Wanted(variable=targets, station=station, time=time, **beside(schema, targets))

        return SeriesStreams(data, plan, Pool([part], schema.horizon), draw)


def some_leads(horizon: int, chance: np.ndarray) -> np.ndarray:
    """Positions of leads, of which the short ones are likelier."""
    if horizon <= LEADS:
        return np.arange(horizon)
    return (np.expm1((np.arange(LEADS) + chance) / LEADS * np.log1p(horizon / 3)) * 3).astype(int)


def with_targets(batch: dict[str, Any], stations: Any) -> dict[str, Any]:
    """The rows `observed` as the `targets` of streams of one station."""
    ahead = batch.pop("observed")[:, 0, PAST:][:, batch["leads"]]
    targets = ahead.reshape(len(stations), 1, 1, -1, ahead.shape[1])
    return batch | {"targets": targets, "stations": stations, "scored": stations[..., None] >= 0}
