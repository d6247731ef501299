"""Features on disk in the order of the tiles, for stores that do not fit in memory.

A tile's stations lie anywhere in a store's chunks, so the cache is built in two passes. The
first copies each slab of the store with its stations sorted by tile; the second computes each
tile's features from those copies. A folder's name is a hash of all that its content depends on,
and each file appears atomically, so a cache is never stale and a broken build goes on.
"""

import hashlib
import json
import math
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from datamodules import schema, tables
from datamodules.common.console import say
from datamodules.common.errors import UserError
from datamodules.common.files import replacing
from datamodules.common.parallel import compute, current_pool
from datamodules.features import nudging, repair, series
from datamodules.features import table as features
from datamodules.graph import Graph
from datamodules.schema import scaling, shifts
from datamodules.schema.statistics import Slab, fingerprint, read_slab, slab_digest, slabs
from datamodules.store import weather_runs
from datamodules.store.source import Source
from datamodules.tables import BLOCK_STEPS, LiveTable, extent

CACHE_VERSION = 1
FLOAT = np.dtype("<f4")


class TiledSource(Source):
    """A source whose variables come from copies of its slabs, each on (station, time[, lead])."""

    def __init__(self, source: Source, graph: Graph, root: Path) -> None:
        vars(self).update(vars(source))
        self.release()
        names, self.horizon = graph.schema.variables, graph.schema.horizon
        self.order = np.argsort(np.concatenate(graph.groups))
        """Each station's place when they are sorted by tile."""
        self.slabs = {name: slabs(source, name, self.horizon) for name in names}
        cuts = [(s.name, s.start, s.stop, _hash(s.stations)) for n in names for s in self.slabs[n]]
        values = fingerprint(source, names, self.horizon)
        key = _key(values, self.horizon, self.stations, _hash(self.order), cuts)
        self.folder = root / f"values-{key}"
        self._rows: dict[int, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rows": {}}

    def files(self) -> dict[tuple[str, int], tuple[Path, int]]:
        """The path and size of each slab's copy."""
        return {
            (name, n): (self.path(name, n), FLOAT.itemsize * math.prod(self._shape(slab)))
            for name, parts in self.slabs.items()
            for n, slab in enumerate(parts)
        }

    def path(self, name: str, number: int) -> Path:
        """Where a slab's copy lies."""
        return self.folder / f"{list(self.slabs).index(name)}-{number}.f32"

    def read(
        self, name: str, start: int, stop: int, stations: np.ndarray | None = None
    ) -> np.ndarray:
        if name not in self.slabs or self.is_run(name):
            return super().read(name, start, stop, stations)
        return self._copied(name, start, stop, stations)

    def read_ahead(
        self, name: str, start: int, stop: int, horizon: int, stations: np.ndarray | None = None
    ) -> np.ndarray:
        if name not in self.slabs or not self.is_run(name) or horizon > self.horizon:
            return super().read_ahead(name, start, stop, horizon, stations)
        return self._copied(name, start, stop, stations)[..., : horizon + 1]

    def _shape(self, slab: Slab) -> tuple[int, ...]:
        leads = [self.horizon + 1] * self.is_run(slab.name)
        return len(slab.stations), slab.stop - slab.start, *leads

    def _copied(self, name: str, start: int, stop: int, stations: np.ndarray | None) -> np.ndarray:
        places = self.order if stations is None else self.order[stations]
        leads = self._shape(self.slabs[name][0])[2:]
        values = np.full((len(places), stop - start, *leads), np.nan, np.float32)
        for number, slab in enumerate(self.slabs[name]):
            first, last = max(start, slab.start), min(stop, slab.stop)
            if first >= last:
                continue
            if id(slab.stations) not in self._rows:  # slabs of other times share their stations
                self._rows[id(slab.stations)] = np.sort(self.order[slab.stations])
            held = self._rows[id(slab.stations)]
            rows = np.minimum(np.searchsorted(held, places), len(held) - 1)
            if (there := held[rows] == places).any():
                stored = np.memmap(self.path(name, number), FLOAT, "r", shape=self._shape(slab))
                times = slice(first - slab.start, last - slab.start)
                values[there, first - start : last - start] = stored[rows[there], times]
        return values


class CachedTable:
    """A file for each tile and block of time, on (time, station, column): a window is one read."""

    def __init__(self, graph: Graph, source: Source, root: Path) -> None:
        self.groups, self.width = graph.groups, features.Columns(graph.schema).count
        self.start, self.stop = extent(graph, source)
        self.tile_of, self.row_of = np.zeros((2, len(graph.ids)), int)
        for tile, members in enumerate(self.groups):
            self.tile_of[members], self.row_of[members] = tile, np.arange(len(members))
        fixed = graph.schema.to_json()
        fixed["features"] = {"level": graph.schema.features.level}  # neighbours shape no column
        fixed["stations"] = fixed["stations"] | {"usable": None}
        values = fingerprint(source, graph.schema.variables, graph.schema.horizon)
        key = _key(values, fixed, graph.ids, _hash(self.tile_of), self.start, self.stop)
        self.folder = root / f"features-{key}"

    def files(self) -> dict[tuple[int, int], tuple[Path, int]]:
        """The path and size of the file of each tile and first step."""
        return {
            (tile, first): (
                self.path(tile, first),
                FLOAT.itemsize * min(BLOCK_STEPS, self.stop - first) * len(members) * self.width,
            )
            for tile, members in enumerate(self.groups)
            for first in range(self.start, self.stop, BLOCK_STEPS)
        }

    def path(self, tile: int, first: int) -> Path:
        """Where a tile's block lies."""
        return self.folder / f"{tile}-{(first - self.start) // BLOCK_STEPS}.f32"

    def read(self, stations: np.ndarray, start: int, stop: int) -> np.ndarray:
        """A fresh array on (station, time, column)."""
        table = np.full((len(stations), stop - start, self.width), np.nan, np.float32)
        row = np.dtype((np.void, FLOAT.itemsize * self.width))  # moves a station's columns at once
        tiles, first = self.tile_of[stations], max(start, self.start)
        while first < min(stop, self.stop):
            skipped = (first - self.start) % BLOCK_STEPS
            last = min(stop, self.stop, first - skipped + BLOCK_STEPS)
            for tile in np.unique(tiles):
                size, wanted = len(self.groups[tile]), np.flatnonzero(tiles == tile)
                count, offset = (last - first) * size, skipped * size * row.itemsize
                block = np.fromfile(self.path(tile, first), row, count, offset=offset)
                chosen = block.reshape(last - first, size).take(self.row_of[stations[wanted]], 1)
                table.view(row)[wanted, first - start : last - start, 0] = chosen.T
            first = last
        return table


def open_cache(graph: Graph, source: Source, root: Path) -> tuple[TiledSource, CachedTable]:
    """The cached values and features of a source, after building whatever `root` lacks."""
    table, tiled = CachedTable(graph, source, root), TiledSource(source, graph, root)
    copies, blocks = _missing(tiled.files()), _missing(table.files())
    if not (copies or blocks):
        say(f"Streaming features from {table.folder}")
        return tiled, table
    root.mkdir(parents=True, exist_ok=True)
    needed, free = sum([*copies.values(), *blocks.values()]), _agreed(shutil.disk_usage(root).free)
    if needed > free:
        raise UserError(
            f"The feature cache needs {decimal(needed)}, but {root} has {decimal(free)} "
            "free. Delete caches that are no longer used there, or set data.cache."
        )
    say(f"Building {decimal(needed)} of feature cache in {root}")
    compute(_copy_slab, (source, tiled), list(copies), doing="Sorting by tile")
    _look_again(tiled.folder)
    compute(
        _write_block, (LiveTable(graph, tiled), table), list(blocks), doing="Computing features"
    )
    _look_again(table.folder)
    return tiled, table


def _look_again(folder: Path) -> None:
    """NFS remembers that a file was absent until its folder is opened."""
    if folder.is_dir():
        os.listdir(folder)


def _missing(files: dict[Any, tuple[Path, int]]) -> dict[Any, int]:
    """The size of each file that is absent or cut short."""
    found = {part: path.stat().st_size for part, (path, _) in files.items() if path.is_file()}
    return _agreed({part: size for part, (_, size) in files.items() if found.get(part) != size})


def _agreed(value: Any) -> Any:
    """The first process's view of the disk, so that all of them divide the same work."""
    pool = current_pool()
    return pool.gather(value)[0] if pool else value


def _copy_slab(sources: tuple[Source, TiledSource], part: tuple[str, int]) -> None:
    (source, tiled), (name, number) = sources, part
    slab = tiled.slabs[name][number]
    values = read_slab(source, slab, tiled.horizon)
    if slab_digest(source, slab, values) != source.digests[name][number]:
        raise UserError(f"{name} changed in the store while it was being read. Run this again.")
    _write(tiled.path(name, number), values[np.argsort(tiled.order[slab.stations])])


def _write_block(both: tuple[LiveTable, CachedTable], part: tuple[int, int]) -> None:
    (live, cached), (tile, first) = both, part
    block = live.read(cached.groups[tile], first, min(first + BLOCK_STEPS, cached.stop))
    _write(cached.path(tile, first), block.transpose(1, 0, 2))


def _write(path: Path, values: np.ndarray) -> None:
    with replacing(path) as fresh:
        fresh.write_bytes(np.ascontiguousarray(values, FLOAT).data)


def _hash(numbers: np.ndarray) -> str:
    return hashlib.sha256(numbers.astype("<i8").tobytes()).hexdigest()


def _key(*settings: Any) -> str:
    """A hash of the settings and of the code that computes features from them."""
    digest = hashlib.sha256(
        json.dumps([CACHE_VERSION, BLOCK_STEPS, settings], sort_keys=True).encode()
    )
    for module in (
        features,
        nudging,
        repair,
        scaling,
        schema,
        series,
        shifts,
        tables,
        weather_runs,
    ):
        digest.update(Path(str(module.__file__)).read_bytes())
    return digest.hexdigest()[:20]
