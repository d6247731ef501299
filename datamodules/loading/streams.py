"""Training streams: each walks forward through time over a patch of stations, and jumps now and then.

A stream's *episode* runs from one jump to the next. Where it is at a step, which of its stations
are hidden, and its noise all follow from the seed, the stream's number and the step alone. So
ranks can divide the streams in any way, and training can resume at any step.
"""

import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from datamodules.common.parallel import one_ahead
from datamodules.graph import Tile
from datamodules.station_data import StationData

Arrays = dict[str, np.ndarray]
Chunk = dict[str, Any]
"""One stream's part of a batch."""
HELD_VALUES = 2**26
"""The most inputs that a rank's streams hold between them (256 MB), unless one batch each is more.
An episode that would take more is read in several stretches."""
GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, kw_only=True)
class StreamPlan:
    """What the streams of an experiment look like."""

    seed: int
    streams: int
    patch: int
    """The most stations in a stream. Tiles are cut into patches of neighbouring stations."""
    length: int
    """Time steps in a batch."""
    episode: int
    """A stream's batches between two jumps."""
    turns: int = 1
    """Sets of streams that take turns. A stream's next batch has much the same targets as its last,
    and learning from them twice in a row is slow and unsteady."""
    hide: float = 0.0
    """The chance that a station is hidden for an episode."""
    outage: float = 0.0
    """The chance that one input is withheld at all stations for an episode."""
    noise: int = 0
    """Uniform random numbers for each stream and time step."""

    def share(self, rank: int, ranks: int) -> range:
        """The streams of one rank."""
        return range(rank * self.streams // ranks, (rank + 1) * self.streams // ranks)


class Streams:
    """Batches of training streams over the given ranges of issue times."""

    def __init__(self, data: StationData, ranges: list[tuple[int, int]], plan: StreamPlan) -> None:
        self.data, self.ranges, self.plan = data, ranges, plan
        # A chunk is the issue times of one batch; the ranges' chunks are numbered in a row.
        self.bounds = np.cumsum([0, *(-(-(stop - start) // plan.length) for start, stop in ranges)])
        self.episode = min(plan.episode, int(self.bounds[-1]))
        graph, self.count = data.graph, plan.streams * plan.turns
        self.patches = graph.patches(plan.patch)
        self.size = max(map(len, self.patches))
        halo = max(len(graph.halo(stations)) for stations in self.patches)
        self.nodes = self.size + halo
        self.tile = cache(lambda number: graph.tile(self.patches[number], self.size, halo))
        self._offset = np.random.default_rng(plan.seed).random()

    def batches(
        self, step: int, streams: range, reader: Executor | None = None
    ) -> Iterator[Arrays]:
        """Batches from number `step` on, without end. A `reader` reads ahead of each stream."""
        plan, sets, most = self.plan, [], self.stretch(len(streams))
        for first in range(step, step + plan.turns):
            done, turn = divmod(first, plan.turns)
            sets.append([self._walk(turn * plan.streams + s, done, most, reader) for s in streams])
        lead_index = self.data.layout.lead_index(plan.length)
        for walks in itertools.cycle(sets):
            chunks = [next(walk) for walk in walks]
            batch = {name: np.array([chunk[name] for chunk in chunks]) for name in chunks[0]}
            yield batch | {"lead_index": lead_index}

    def blocks(self) -> Iterator[Arrays]:
        """What `gather` needs on the device. Arrays of one name are joined along their first axis."""
        yield from ()

    def gather(self, index: Mapping[str, Any], held: Mapping[str, Any]) -> dict[str, Any]:
        """A batch's windows, if it only says where they lie in the joined `blocks`."""
        return dict(index)

    @property
    def width(self) -> int:
        """The values of a station at a time step. Weather runs bring all their leads."""
        layout = self.data.layout
        return layout.channels + layout.targets + layout.stride * (layout.weather + layout.profiles)

    def stretch(self, streams: int) -> int:
        """The most chunks that a stream reads at once, on a rank with this many streams."""
        plan = self.plan
        chunk = streams * plan.turns * plan.length * (self.nodes * self.width + plan.noise)
        return min(max(HELD_VALUES // chunk, 1), self.episode)

    def _walk(self, stream: int, done: int, most: int, reader: Executor | None) -> Iterator[Chunk]:
        """A stream's chunks after the first `done`. Streams jump at different steps."""
        first, done = divmod(done + stream * self.episode // self.count, self.episode)
        stretches = (
            part for n in itertools.count(first) for part in self._episode(stream, n, most)
        )
        chunks = itertools.chain.from_iterable(
            one_ahead(stretches, reader) if reader else stretches
        )
        return itertools.islice(chunks, done, None)

    def _episode(self, stream: int, number: int, most: int) -> Iterator[list[Chunk]]:
        """The stretches of an episode. Starts follow the golden ratio, which covers data evenly."""
        plan, total = self.plan, int(self.bounds[-1])
        place = (self._offset + (number * self.count + stream) * GOLDEN) % 1
        patch, position = divmod(int(place * total * len(self.patches)), total)
        random = np.random.default_rng([plan.seed, stream, number])
        tile, left = self._masked(self.tile(patch), random), self.episode
        covered = self._covered(random) if plan.outage else None
        while left:
            part = int(np.searchsorted(self.bounds, position, side="right")) - 1
            first, limit = self.ranges[part]
            count = min(left, most, int(self.bounds[part + 1]) - position)
            start = first + (position - int(self.bounds[part])) * plan.length
            noise = random.random((count, plan.length, plan.noise), np.float32)
            chunks = self._chunks(stream, patch, tile, start, count, limit)
            for at, chunk in enumerate(chunks):
                chunk["noise"] = noise[at]
                chunk["carry"] = at > 0 or (left < self.episode and start > first)
                if covered is not None:
                    chunk["covered"] = covered[at - left]
            yield chunks
            position, left = (position + count) % total, left - count

    def _masked(self, tile: Tile, random: np.random.Generator) -> Tile:
        """Hide some stations and make as many others unknown, as at forecast time. `outage` is the
        position of the input whose feed has stopped, or -1."""
        draw, arrays, schema = random.random(len(tile.nodes)), tile.arrays, self.data.schema
        changed = {
            "visible": arrays["visible"] & (draw >= self.plan.hide),
            "identity": np.where(draw[: self.size] < 1.5 * self.plan.hide, 0, arrays["identity"]),
        }
        if self.plan.outage:
            down = random.random() < self.plan.outage and len(schema.inputs) > 1
            changed["outage"] = np.array(random.integers(len(schema.inputs)) if down else -1)
        return Tile(tile.stations, tile.nodes, arrays | changed)

    def _covered(self, random: np.random.Generator) -> np.ndarray:
        """For each chunk of an episode, the last lead that a late weather run leaves. Half leave
        none. The state reads nothing ahead, so chunks may differ, and show many more cases."""
        horizon = self.data.schema.horizon
        late = random.random(self.episode) < self.plan.outage * bool(horizon)
        last = random.integers(-horizon, max(horizon, 1), self.episode).clip(0)
        return np.where(late, last, horizon + self.plan.length)

    def counted(self, tile: Tile) -> np.ndarray:
        """Which of a tile's own stations have targets to learn from."""
        own = tile.nodes[: self.size]
        return (own >= 0) & ~self.data.graph.hidden[own]

    def _chunks(
        self, stream: int, patch: int, tile: Tile, start: int, count: int, limit: int
    ) -> list[Chunk]:
        """`count` chunks in a row, which score no issue time from `limit` on."""
        length, layout = self.plan.length, self.data.layout
        stop = start + count * length
        window, targets = self.data.window_with_targets(tile, start, stop)
        scored = self.counted(tile)[:, None] & (np.arange(start, stop) < limit)
        chunks, fixed = [], tile.arrays | {"stations": tile.nodes[: self.size]}
        for first in range(0, stop - start, length):
            times, rows = slice(first, first + length), layout.future_rows(first, length)
            moving = {
                "series": window["series"][:, times],
                "calendar": window["calendar"][times],
                "future": window["future"][:, rows],
                "future_calendar": window["future_calendar"][rows],
                "targets": targets[:, times],
                "scored": scored[:, times],
            }
            chunks.append(fixed | moving)
        return chunks
