"""The series of any number of networks in one flat array, and the windows that are cut from it.

A forecast of one series reads *rows* that all cover the same columns: `PAST` steps up to the issue
time, then the horizon. The rows are the series itself, the same hours of its earlier days, weeks
or years, its neighbours, and the station's other variables. What was not known at the issue time
is NaN in every row.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datamodules.store.clock import DAY

Arrays = dict[str, np.ndarray]
PAST, NEIGHBOURS = 96, 8
MAX_HORIZON = 168
MAX_LAG = 12_500
"""Six weeks of five minutes. Rows further back are left empty, which bounds what is read."""
YEAR = 365.25
DAYS_BACK = (*range(1, 15), 21, 28, 35, 42)
WEEKS_BACK = (*range(1, 11), 51, 52, 53, 103, 104, 105, 156, 208)
YEARS_BACK = range(1, 19)
ROWS = ("own", "days_off", "near", "others", "observed")
NEVER = 2**40


def lags(step: int) -> np.ndarray:
    """How far back the rows of a series itself lie, in steps of this many seconds. The first is 0,
    and the second is its *season*."""
    days = DAYS_BACK if step < DAY else 7 * np.array(WEEKS_BACK)
    days = YEAR * np.array(YEARS_BACK) if step > DAY else days
    return np.r_[0, np.maximum(np.rint(np.multiply(days, DAY / step)), 1)].astype(np.int64)


def reach(step: int) -> int:
    """The steps up to an issue time that a forecast reads."""
    return PAST + int(lags(step)[lags(step) <= MAX_LAG].max())


@dataclass(frozen=True)
class Part:
    """One network's series."""

    values: np.ndarray
    """On (variable, station, time)."""
    step: int
    """In seconds."""
    days_off: np.ndarray
    """On (time,): 1 on weekends and holidays."""
    neighbours: np.ndarray
    """On (station, `NEIGHBOURS`), padded with -1."""
    km: np.ndarray
    usual: np.ndarray
    """On (variable, station, 3): a mean and a standard deviation for a series without any recent
    value, and its lowest possible value."""

    def coarser(self, factor: int) -> "Part":
        """The means of so many steps, where most of them are known."""
        length = self.values.shape[2] // factor
        blocks = self.values[..., : length * factor].reshape(*self.values.shape[:2], length, factor)
        count = np.isfinite(blocks).sum(3, dtype=np.float32)
        means = np.nansum(blocks, 3) / np.where(2 * count > factor, count, np.nan)
        off = self.days_off[factor // 2 :: factor][:length] * (self.step * factor <= DAY)
        return replace(self, values=means, step=self.step * factor, days_off=off)


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """Forecasts to make or to learn from. Each field has an entry for each, or one for all."""

    part: Any = 0
    variable: Any
    station: Any
    time: Any
    others: np.ndarray
    """On (forecast, slot): the other variables that it reads, padded with -1. Its own variable
    is read at a neighbour, which in pretraining stands in for a weather forecast."""
    ahead: np.ndarray
    """Like `others`: whether that variable is known for the times being forecast."""
    start: Any = 0
    stop: Any = NEVER
    """Nothing is read before the one time, or from the other on."""
    links: Any = NEIGHBOURS
    """How many of the neighbours it reads."""


class Pool:
    """`index` says where the rows of a batch lie, and `gather` cuts them out of `held`. So a GPU
    can hold the values, and be sent a few numbers for each row."""

    def __init__(self, parts: Sequence[Part], horizon: int) -> None:
        self.width = width = PAST + horizon
        self.shapes = np.array([part.values.shape for part in parts])
        margin, blocks = np.full(width, np.nan, np.float32), []
        for part in parts:
            blocks += [part.days_off, part.values.ravel()]
        self.held = {
            "values": np.concatenate([margin, *blocks, margin], dtype=np.float32),
            "edge": np.concatenate([margin, np.zeros(width, np.float32), margin]),
        }
        self._origins = width + _firsts([len(block) for block in blocks]).reshape(-1, 2)
        self._first_station = _firsts(self.shapes[:, 1])
        self._first_series = _firsts(self.shapes[:, 0] * self.shapes[:, 1])
        self._lags = np.array([lags(part.step) for part in parts])
        self._steps = np.array([part.step for part in parts])
        self._neighbours = np.concatenate([part.neighbours for part in parts])
        self._km = np.concatenate([part.km for part in parts], dtype=np.float32)
        self._usual = np.concatenate([p.usual.reshape(-1, 3) for p in parts], dtype=np.float32)

    def index(self, wanted: Wanted) -> Arrays:
        """The batch, with (position, first column, end column) in place of each of the `ROWS`."""
        each = (
            wanted.part,
            wanted.variable,
            wanted.station,
            wanted.time,
            wanted.start,
            wanted.stop,
        )
        part, variable, station, time, start, stop = np.array(np.broadcast_arrays(*each))[..., None]
        stations, length = self.shapes[part, 1], self.shapes[part, 2]
        calendar, origin = self._origins[part, 0], self._origins[part, 1]
        back, place = self._lags[part[:, 0]], (self._first_station[part] + station)[:, 0]
        near = self._neighbours[place]
        near = np.where(np.arange(NEIGHBOURS) < np.reshape(wanted.links, (-1, 1)), near, -1)

        def rows(first: Any, lag: Any, ahead: Any, real: Any = True) -> np.ndarray:
            left = time + 1 - PAST - lag
            end = np.minimum(np.where(ahead, stop, time + 1), length) - left
            end = (end * (real & (lag <= MAX_LAG))).clip(0, self.width)
            position = (first + left).clip(0, len(self.held["values"]) - self.width)
            return np.stack(
                np.broadcast_arrays(position, (start - left).clip(0, self.width), end), -1
            )

        def linked(series: np.ndarray, real: np.ndarray, ahead: Any) -> np.ndarray:
            """Each row, and the one a season before."""
            first = origin + series * length
            return np.stack(
                [rows(first, 0, ahead, real), rows(first, back[:, 1:2], False, real)], 1
            )

        own = variable * stations + station
        some = np.take_along_axis(self._neighbours[place], time % NEIGHBOURS, 1)
        at = np.where(wanted.others == variable, some, station)
        others = wanted.others * stations + at, (wanted.others >= 0) & (at >= 0), wanted.ahead
        return {
            "own": rows(origin + own * length, back, False),
            "days_off": rows(calendar, back, True),
            "near": linked(variable * stations + near, near >= 0, False),
            "others": linked(*others),
            "observed": rows(origin + own * length, 0, True),
            "km": self._km[place],
            "usual": self._usual[(self._first_series[part] + own)[:, 0]],
            "lags": back.astype(np.float32),
            "days": (self._steps[part] / DAY).astype(np.float32),
        }

    def windows(self, wanted: Wanted) -> Arrays:
        """The batch itself."""
        return gather(self.index(wanted), self.held, np.lib.stride_tricks.sliding_window_view)


def gather(
    index: Mapping[str, Any], held: Mapping[str, Any], sliding: Callable[[Any, int], Any]
) -> dict[str, Any]:
    """An index batch's rows. It only indexes and adds, so tensors serve too."""
    width = len(held["edge"]) // 3
    values, edge = (sliding(held[name], width) for name in ("values", "edge"))
    batch = dict(index)
    for name in ROWS:
        position, first, end = (index[name][..., column] for column in range(3))
        batch[name] = values[position] + edge[width - first] + edge[2 * width - end]
    return batch


def _firsts(sizes: Any) -> np.ndarray:
    return np.cumsum(sizes) - sizes
