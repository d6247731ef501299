"""Streams whose data lie on a GPU: the host sends only an *index batch* of where each stream is.

Cutting windows on the host takes several times as long as the GPU's step. So the GPU holds either
all the data, or the stretch that each stream is in, and cuts the windows itself.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.graph import Tile
from datamodules.loading.streams import Arrays, Chunk, StreamPlan, Streams
from datamodules.station_data import StationData

BLOCK_VALUES = 2**23
"""The values that go to the device at a time, which bounds the host's memory."""
_OF_PATCH = ("neighbours", "edges", "static", "blend")
_OF_EPISODE = ("visible", "identity", "outage")
_INDICES = ("patch", "first", "limit")


class IndexedStreams(Streams):
    """Its batches are index batches. `gather` turns one into the very batch that `Streams` makes."""

    @cached_property
    def span(self) -> range:
        """The steps that the streams read."""
        last = max(stop for _, stop in self.ranges) + self.plan.length + self.data.layout.horizon
        return range(min(start for start, _ in self.ranges), last)

    def held_bytes(self) -> int:
        """About the size of all `blocks`."""
        return 4 * len(self.data.graph.ids) * len(self.span) * self.width

    def blocks(self) -> Iterator[Arrays]:
        data, fixed = self.data, self._fixed()
        yield fixed | {"columns": fixed["nodes"].clip(0), "leads": data.schema.leads}
        everyone = np.arange(len(data.graph.ids))
        network = Tile(everyone, everyone, {"identity": everyone})
        steps = -(-BLOCK_VALUES // (len(everyone) * self.width))
        for start in self.span[::steps]:
            stop = min(start + steps, self.span.stop)
            window = data.window(network, start, stop)
            block = _by_time(window, data.observed(everyone, start, stop))
            rows = (stop - start) * data.layout.stride
            yield block | {name: block[name][:rows] for name in ("future", "future_calendar")}

    def gather(self, index: Mapping[str, Any], held: Mapping[str, Any]) -> dict[str, Any]:
        """It only indexes, so tensors serve too."""
        patch, first = index["patch"], index["first"][:, None]
        times, rows = first + held["times"], first * self.data.layout.stride + held["rows"]
        columns = held["columns"][patch][:, :, None]
        due = times[:, None, :, None] + held["leads"]
        return {
            **{name: part for name, part in index.items() if name not in _INDICES},
            **{name: held[name][patch] for name in _OF_PATCH},
            "series": held["series"][times[:, None], columns],
            "calendar": held["calendar"][times],
            "future": held["future"][rows[:, None], columns],
            "future_calendar": held["future_calendar"][rows],
            "targets": held["observed"][due, columns[:, : self.size, None]].swapaxes(3, 4),
            "scored": held["counted"][patch, :, None] & (times < index["limit"][:, None])[:, None],
            "stations": held["nodes"][patch, : self.size],
        }

    def _fixed(self) -> Arrays:
        tiles, length = [self.tile(patch) for patch in range(len(self.patches))], self.plan.length
        return {name: np.array([tile.arrays[name] for tile in tiles]) for name in _OF_PATCH} | {
            "nodes": np.array([tile.nodes for tile in tiles]),
            "counted": np.array([self.counted(tile) for tile in tiles]),
            "times": np.arange(length),
            "rows": np.arange(self.data.layout.future_rows(0, length).stop),
        }

    def _chunks(
        self, stream: int, patch: int, tile: Tile, start: int, count: int, limit: int
    ) -> list[Chunk]:
        first = self._row(stream, start)
        episode: Chunk = {name: tile.arrays[name] for name in _OF_EPISODE if name in tile.arrays}
        episode |= {"patch": patch, "limit": first + limit - start}
        return [episode | {"first": first + at * self.plan.length} for at in range(count)]

    def _row(self, stream: int, start: int) -> int:
        """Where a stream's time step lies in the held arrays."""
        return start - self.span.start


class SlottedStreams(IndexedStreams):
    """For data that the device cannot hold: each of the streams `mine` has a slot there for its
    current stretch, so a value is sent once in an episode, and not once for each lead and batch.

    A batch's `refills` give, for each stream, the arrays that are not in its slot yet, by name and
    with their first row. Whoever sends one removes it.
    """

    def __init__(
        self, data: StationData, ranges: list[tuple[int, int]], plan: StreamPlan, mine: range
    ) -> None:
        super().__init__(data, ranges, plan)
        self.mine = mine
        self.slot = self.stretch(len(mine)) * plan.length + data.layout.horizon
        """The time steps in a slot."""
        self.stage: Callable[[np.ndarray], Any] = np.asarray
        """Readies an array for sending, in the thread that has read it."""

    def blocks(self) -> Iterator[Arrays]:
        fixed, stride = self._fixed(), self.data.layout.stride
        columns = np.broadcast_to(np.arange(self.nodes), fixed["nodes"].shape)
        yield fixed | {"columns": columns, "leads": np.arange(self.data.layout.leads)}
        empty = {
            name: np.zeros((self.slot * _rows(name, stride), *values.shape[1:]), values.dtype)
            for name, values in self._read(self.tile(0), self.span.start, 1).items()
        }
        yield from [empty] * (len(self.mine) * self.plan.turns)

    def _chunks(
        self, stream: int, patch: int, tile: Tile, start: int, count: int, limit: int
    ) -> list[Chunk]:
        first, stride = self._row(stream, start), self.data.layout.stride
        refill = {
            name: (first * _rows(name, stride), self.stage(values))
            for name, values in self._read(tile, start, count * self.plan.length).items()
        }
        chunks = super()._chunks(stream, patch, tile, start, count, limit)
        return [chunk | {"refills": refill} for chunk in chunks]

    def _row(self, stream: int, start: int) -> int:
        turn, number = divmod(stream, self.plan.streams)
        return (turn * len(self.mine) + number - self.mine.start) * self.slot

    def _read(self, tile: Tile, start: int, steps: int) -> Arrays:
        """`observed` begins at the first lead of the first issue time."""
        window, targets = self.data.window_with_targets(tile, start, start + steps)
        observed = np.concatenate([targets[..., 0], targets[:, -1, :, 1:].swapaxes(1, 2)], axis=1)
        return _by_time(window, observed)


def _by_time(window: Arrays, observed: np.ndarray) -> Arrays:
    by_station = {"series": window["series"], "future": window["future"], "observed": observed}
    dates = {name: window[name] for name in ("calendar", "future_calendar")}
    return dates | {name: values.swapaxes(0, 1) for name, values in by_station.items()}


def _rows(name: str, stride: int) -> int:
    """The rows that a held array has for each time step."""
    return stride if name.startswith("future") else 1
