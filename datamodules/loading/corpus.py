"""What pretraining learns from: every series of many stores and of simulated networks."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from datamodules import geometry
from datamodules.anchors import Piece
from datamodules.common.errors import UserError, suggestion
from datamodules.common.parallel import MOST_THREADS, thread_pool
from datamodules.common.settings import Settings
from datamodules.config import Location, Names
from datamodules.graph import Tile
from datamodules.loading.series import LEADS, SeriesPasses, SeriesStreams, some_leads, with_targets
from datamodules.loading.streams import Arrays, StreamPlan, Streams
from datamodules.profile.codes import find_codes
from datamodules.schema.bounds import is_temperature
from datamodules.series.parts import NO_FLOOR, days_off
from datamodules.series.pool import MAX_HORIZON, NEIGHBOURS, PAST, Part, Pool, Wanted
from datamodules.splits import Period
from datamodules.station_data import StationData
from datamodules.store.clock import parse_period
from datamodules.store.opening import open_store
from datamodules.store.source import Source

MAX_VALUES = 2_000_000_000
LEAST_STEPS = 60
VALIDATION_SHARE = 0.05
OTHERS = 5
"""The most other variables that a forecast reads in pretraining."""
CUT, ALONE, WITH_OTHERS, WITH_FUTURE = 0.3, 0.15, 0.6, 0.4
"""The shares of forecasts that are given a short record, no neighbours, other variables and, of
these, some that are known ahead."""
FORETOLD = 0.08
"""The share that is given a neighbour's future, which errs as a weather forecast does."""


class StoreSettings(Settings):
    """One store to learn from. The last 5% of its times validate."""

    store: Location
    """A Zarr or netCDF store."""
    variables: Names | None = None
    """Default: all that lie on time and station."""
    start: Location | None = None
    """The first time that is read."""
    end: Location | None = None
    """The last time that is read; a date alone includes its whole day."""
    means: list[Annotated[int, Field(ge=2, le=10_000)]] = Field([], max_length=16)
    """Learn from the means of so many steps as well, as in `[3, 24]`."""


class Corpus:
    """Each series is in units of its own standard deviation. A store is drawn as often as the root
    of its size says, so that a large one does not drown the small."""

    def __init__(self, stores: Sequence[StoreSettings], simulated: int, seed: int) -> None:
        real: list[Part] = []
        for store in stores:
            real += _read(store, MAX_VALUES - sum(part.values.size for part in real))
        digest = hashlib.sha256()
        for part in real:
            digest.update(np.ascontiguousarray(part.values).data)
        self.fingerprint = digest.hexdigest()[:16]
        with thread_pool(4 * MOST_THREADS) as threads:
            made = list(threads.map(lambda number: _simulated(seed, number), range(simulated)))
        sizes = np.sqrt([np.isfinite(part.values).sum() for part in real])
        shares = np.r_[sizes / sizes.sum(), np.full(simulated, 1 / max(simulated, 1))]
        self._bounds = np.cumsum(shares / shares.sum())[:-1]
        self.pool = Pool(real + made, MAX_HORIZON)

    def draw(self, random: np.random.Generator, count: int, validation: bool = False) -> Wanted:
        """Forecasts with all kinds and amounts of input."""
        part = np.searchsorted(self._bounds, random.random(count))
        variables, stations, length = self.pool.shapes[part].T
        split = length - (VALIDATION_SHARE * length).astype(int)
        first, stop = (split - 1, length) if validation else (0, split)
        time = random.integers(first, stop - 1, count)
        variable = random.integers(variables, size=count)
        cut, alone, with_others, with_future, foretold = random.random((5, count))
        record = np.exp(random.uniform(np.log(PAST / 8), np.log(PAST * 40), count)).astype(int)
        # The variables that follow a random one, each at most once.
        slots, rest = np.arange(OTHERS), (variables - 1)[:, None]
        turned = (random.integers(variables, size=count)[:, None] + slots) % np.maximum(rest, 1)
        read = (slots < rest) & (random.random(turned.shape) < 0.8)
        read &= (with_others < WITH_OTHERS)[:, None]
        others = np.where(read, turned + (turned >= variable[:, None]), -1)
        ahead = (random.random(turned.shape) < 0.6) & (with_future < WITH_FUTURE)[:, None]
        stand_in = (foretold < FORETOLD)[:, None] & (slots == 0)
        return Wanted(
            part=part,
            variable=variable,
            station=random.integers(stations),
            time=time,
            others=np.where(stand_in, variable[:, None], others),
            ahead=ahead | stand_in,
            start=np.where(cut < CUT, np.maximum(time - record, 0), 0),
            stop=stop,
            links=np.where(alone < ALONE, 0, random.integers(1, 4 * NEIGHBOURS, count)),
        )


@dataclass(frozen=True)
class CorpusPasses(SeriesPasses):
    """All series of many networks, in place of the store's."""

    corpus: Corpus
    count: int
    """The forecasts in each pass of a validation."""

    def batch(self, data: StationData, tile: Tile, piece: Piece) -> Arrays:
        wanted = self.corpus.draw(np.random.default_rng(piece.first), self.count, validation=True)
        batch = self.corpus.pool.windows(wanted)
        batch["leads"] = some_leads(MAX_HORIZON, np.full(LEADS, 0.5))
        return with_targets(batch, np.zeros((self.count, 1), np.int64))

    def streams(
        self, data: StationData, ranges: list[tuple[int, int]], plan: StreamPlan
    ) -> Streams:
        return SeriesStreams(data, plan, self.corpus.pool, self.corpus.draw)


def _read(settings: StoreSettings, room: int) -> list[Part]:
    source, key = Source(open_store(settings.store), codes={}), f"stores: {settings.store}"
    clock, names = source.clock, settings.variables or source.measured()
    for name in set(names) - set(source.measured()):
        raise UserError(f"{key} has no variable '{name}'. {suggestion(name, source.measured())}")
    earliest, latest = parse_period(settings.start, settings.end, key)
    start = max(int(clock.steps(earliest - 1)) + 1, source.start)
    stop = min(int(clock.steps(latest)) + 1, source.stop)
    if (stop - start) // max(settings.means, default=1) < LEAST_STEPS or not names:
        raise UserError(f"{key} needs a variable with {LEAST_STEPS} steps, of its means too.")
    if len(names) * len(source.stations) * (stop - start) > room:
        raise UserError(
            f"{key}: the stores hold over {MAX_VALUES:,} values, which all ranks keep in memory. "
            "Name fewer variables, or a later start."
        )
    source = Source(source.dataset, span=(start, stop), codes={})
    source.codes |= find_codes(source, names, Period.of((start, stop)), 0)
    values = np.array([source.read(name, start, stop) for name in names])
    if np.isnan(values).all():
        raise UserError(f"{key} has no value from its start to its end.")
    signed = [is_temperature(n, str(source.dataset[n].attrs.get("units", ""))) for n in names]
    points = geometry.unit_vectors(source.attribute("lat"), source.attribute("lon"))
    part = _part(values, clock.duration, days_off(clock, start, stop), points, np.array(signed))
    return [part, *(_standardised(part.coarser(factor)) for factor in settings.means)]


def _simulated(seed: int, number: int) -> Part:
    from datamodules.simulate.variety import variety  # a forecast must not wait for SciPy

    return _part(*variety(np.random.default_rng([seed, number])), np.array(False))


def _part(
    values: np.ndarray, step: int, off: np.ndarray, points: np.ndarray, signed: np.ndarray
) -> Part:
    placed = np.flatnonzero(np.isfinite(points).all(axis=1))
    neighbours, points = np.full((len(points), NEIGHBOURS), -1), np.nan_to_num(points)
    neighbours[placed] = geometry.nearest_others(points, placed, placed, NEIGHBOURS)
    km = geometry.distance_km(points[:, None], points[neighbours]) * (neighbours >= 0)
    usual = np.zeros((*values.shape[:2], 3))
    usual[..., 2] = np.where(signed | (values < 0).any(axis=(1, 2)), NO_FLOOR, 0)[:, None]
    return _standardised(Part(values, step, off, neighbours, km, usual))


def _standardised(part: Part) -> Part:
    """Only scaled, so that a floor stays at 0. A series that never changes teaches nothing."""
    count = np.maximum(np.isfinite(part.values).sum(2, keepdims=True, dtype=np.float32), 1)
    mean = np.nansum(part.values, 2, keepdims=True) / count
    std = np.sqrt(np.nansum((part.values - mean) ** 2, 2, keepdims=True) / count)
    std = np.where(std > 1e-5 * np.abs(mean), std, np.nan)
    usual = np.concatenate([np.nan_to_num(mean / std), np.ones_like(std), part.usual[..., 2:]], 2)
    return replace(part, values=part.values / std, usual=usual)
