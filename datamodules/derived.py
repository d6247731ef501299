"""Quantities made from a target, such as each day's highest 8-hour mean."""

import re
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator

from datamodules.common.errors import UserError
from datamodules.common.settings import Settings
from datamodules.store.clock import DAY, Clock

ENOUGH = 0.75
"""The share of its values that a mean or a period needs."""
WEEK = 7 * DAY
MONDAY = 4 * DAY
"""The first of 1970, from which weeks are counted."""
MONTHLY = "1MS"
LONGEST_MEAN = 366 * DAY
_DEFINITION = re.compile(r"(max|min|mean|sum) per (\w+) of (?:the (\w+) mean of )?(.+)")


def _seconds(duration: str) -> int:
    """Of a text such as `8h`; 0 if it is none."""
    units = {"s": 1, "min": 60, "h": 3_600, "d": DAY, "w": WEEK}
    found = re.fullmatch(r"(\d{1,6})(s|min|h|d|w)", duration.lower())
    return int(found[1]) * units[found[2]] if found else 0


def _window(text: str) -> str:
    if not 0 < _seconds(text := text.replace(" ", "")) <= LONGEST_MEAN:
        raise ValueError(f"write a duration such as 30min, 8h or 3D, not '{text:.40}'.")
    return text


def _period(text: str) -> str:
    if (text := text.replace(" ", "")) in (MONTHLY, "MS", "1M", "1ME"):
        return MONTHLY
    if not (seconds := _seconds(text)) or (DAY % seconds and seconds != WEEK):
        raise ValueError(f"write 1D, 1W, 1MS or a part of a day such as 6h, not '{text:.40}'.")
    return text


class Derived(Settings):
    """A quantity made from a target. A mean and a period each need 75% of their values."""

    of: str
    """The target."""
    mean: Annotated[str, AfterValidator(_window)] | None = None
    """First take a trailing mean of this length, such as `8h`. It belongs to its last step."""
    per: Annotated[str, AfterValidator(_period)] = "1D"
    """The local calendar period: `1D`, `1W` from Monday, `1MS`, or a part of a day such as `6h`."""
    take: Literal["max", "min", "mean", "sum"]
    """What is taken over each period."""

    def __str__(self) -> str:
        return f"{self.take} per {self.per} of {f'the {self.mean} mean of ' * bool(self.mean)}{self.of}"

    @classmethod
    def described(cls, text: str) -> Self:
        """The inverse of `str`."""
        if not (found := _DEFINITION.fullmatch(text)):
            raise UserError(f"'{text:.60}' is no definition such as 'max per 1D of O3'.")
        return cls.parse(dict(zip(("take", "per", "mean", "of"), found.groups(), strict=True)))

    def misfit(self, clock: Clock) -> str | None:
        """The key, if any, whose duration is no whole number of steps."""
        whole = {"per": DAY if self.per == MONTHLY else _seconds(self.per)}
        whole |= {"mean": _seconds(self.mean)} if self.mean else {}
        return next((key for key in whole if clock.months or whole[key] % clock.seconds), None)

    def check(self, name: str, clock: Clock, horizon: int) -> None:
        """Refuse steps that do not make up its mean or period, and a horizon under one period."""
        if key := self.misfit(clock):
            raise UserError(
                f"data.derived.{name}.{key}: {getattr(self, key)} is not a whole number of the "
                f"store's steps of {clock}."
            )
        if horizon < self.length(clock) / 2:
            raise UserError(
                f"data.derived.{name}: a horizon of {horizon} covers too little of {self.per}. Use "
                f"data.horizon: {self.horizon(clock)}, which always reaches the end of the next period."
            )

    def window(self, clock: Clock) -> int:
        """The steps in its mean."""
        return _seconds(self.mean) // clock.seconds if self.mean else 1

    def length(self, clock: Clock) -> int:
        """The steps in a period, unless clocks are put back in it or the month is short."""
        return (31 * DAY if self.per == MONTHLY else _seconds(self.per)) // clock.seconds

    def horizon(self, clock: Clock) -> int:
        """The horizon that reaches the end of the next period from any issue time."""
        put_back = 3_600 // clock.seconds if clock.zone else 0
        return 2 * self.length(clock) - 1 + put_back

    def reach(self, clock: Clock) -> int:
        """A bound on the steps that one value depends on."""
        return self.length(clock) + self.window(clock) + 7_200 // clock.seconds

    def periods(self, clock: Clock, horizon: int) -> np.ndarray:
        """The numbers of the periods whose end the horizon reaches from some issue time."""
        shortest = 28 * DAY // clock.seconds if self.per == MONTHLY else self.length(clock)
        return np.arange(horizon // shortest + 1)

    def ends(self, clock: Clock, start: int, stop: int) -> np.ndarray:
        """The last steps of the periods, from `start` up to `stop`."""
        local = clock.local(np.arange(start, stop + 1)).to_numpy()
        if self.per == MONTHLY:
            keys = local.astype("datetime64[M]").astype(np.int64)
        else:
            keys = (local.astype("datetime64[s]").astype(np.int64) - MONDAY) // _seconds(self.per)
        return start + np.flatnonzero(np.diff(keys))

    def edges(self, clock: Clock, horizon: int, issues: np.ndarray) -> np.ndarray:
        """On (issue time, 1 + period): the last step before period 0, then that of each period."""
        count, reach = len(self.periods(clock, horizon)), self.reach(clock)
        ends = self.ends(clock, issues.min() - reach, issues.max() + (count + 1) * reach)
        return ends[np.searchsorted(ends, issues)[:, None] + np.arange(-1, count)]

    def reduce(self, clock: Clock, values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Each period's value, on (period, station, scenario).

        `values` lie on (time, station, scenario) and have the same gaps in all scenarios. They
        hold the steps of periods of these `lengths`, after those that the first mean also needs.
        """
        window, seen = self.window(clock), ~np.isnan(values[..., :1])
        if window > 1:
            counts = _trailing(seen, window)
            totals = _trailing(values if seen.all() else np.where(seen, values, 0), window)
            seen = counts >= ENOUGH * window
            values = np.divide(totals, np.where(seen, counts, np.nan), out=totals)
        found = np.empty((len(lengths), *values.shape[1:]), np.float32)
        for period, stop in enumerate(np.cumsum(lengths)):
            rows = slice(stop - lengths[period], stop)
            count = seen[rows].sum(axis=0)
            if self.take in ("max", "min"):
                value = (np.fmax if self.take == "max" else np.fmin).reduce(values[rows])
            else:
                value = np.nansum(values[rows], axis=0, dtype=np.float64)
                value /= np.maximum(count, 1) if self.take == "mean" else 1
            found[period] = np.where(count >= ENOUGH * lengths[period], value, np.nan)
        return found

    def series(self, clock: Clock, values: np.ndarray, stop: int) -> np.ndarray:
        """From a target on (time, station) up to `stop`: each period's value at its last step.

        The first `reach` steps only serve as history, and are left out.
        """
        first, reach = stop - len(values), self.reach(clock)
        found = np.full(values.shape, np.nan, np.float32)
        ends = self.ends(clock, first + self.window(clock) - 1, stop) - first
        if len(ends) > 1:
            needed = values[ends[0] + 2 - self.window(clock) : ends[-1] + 1, :, None]
            found[ends[1:]] = self.reduce(clock, needed, np.diff(ends))[..., 0]
        return found[reach:]


def _trailing(values: np.ndarray, window: int) -> np.ndarray:
    """The sums of all whole windows along the first axis."""
    running = np.zeros((len(values) + 1, *values.shape[1:]))
    if values[0].size < len(values):
        np.cumsum(values, axis=0, dtype=float, out=running[1:])
    else:  # several times as fast on wide rows
        for step, row in enumerate(values):
            np.add(running[step], row, out=running[step + 1])
    return running[window:] - running[:-window]
