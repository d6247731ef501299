"""Joint scenarios over leads, and the derived quantities that are taken from them.

A scenario follows one path of ranks through the quantiles of all leads. The paths are drawn once,
from a Gaussian copula of the validation errors, so every forecast uses the same.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datamodules.derived import Derived
from datamodules.store.clock import Clock
from wlstme.evaluation.events import log_odds, logits

COUNT = 64
"""Scenarios. Half of them mirror the others."""
FARTHEST = 4
"""An error counts with at most these log-odds, so that outliers do not set the correlations."""
PRIOR_CASES, PRIOR_CORRELATION = 10, 0.9
"""The errors are joined by this many cases with this correlation from one lead to the next."""
BLOCK_VALUES = 500_000
"""The values of scenarios that are held at once."""
UNBOUNDED = 1e25


@dataclass(frozen=True)
class Copula:
    """How one target's errors go together."""

    ranks: list[list[int]]
    """On (lead, scenario). Each lead has each rank once."""
    between_stations: float = 0.0
    """The correlation of stations' errors, taken over all leads together."""
    errors: list[list[float]] | None = None
    """For a model without quantiles: those of its errors in stations' standard deviations, on
    (lead, level)."""

    @classmethod
    def fit(cls, scores: Sequence[np.ndarray], leads: int) -> "Copula":
        """From blocks of `error_scores`."""
        rows = [np.moveaxis(block, 1, 2).reshape(-1, leads) for block in scores]
        cases = np.concatenate([np.zeros((0, leads)), *rows])
        apart = np.abs(np.subtract.outer(np.arange(leads), np.arange(leads)))
        seen, cases = (~np.isnan(cases)).astype(float), np.nan_to_num(cases)
        products = cases.T @ cases + PRIOR_CASES * PRIOR_CORRELATION**apart
        sizes, shapes = np.linalg.eigh(products / (seen.T @ seen + PRIOR_CASES))
        draws = np.random.default_rng(0).normal(size=(COUNT // 2, leads))
        # The leading shapes get uncorrelated draws, which so few would not be by chance.
        leading = min(leads, COUNT // 2)
        draws[:, -leading:] = np.linalg.qr(draws[:, -leading:])[0] * np.sqrt(COUNT // 2)
        paths = shapes * np.sqrt(sizes.clip(0)) @ np.r_[draws, -draws].T
        return cls(paths.argsort(axis=1).argsort(axis=1).tolist(), _between_stations(scores))

    @cached_property
    def _odds(self) -> np.ndarray:
        return logits((np.array(self.ranks) + 0.5) / len(self.ranks[0]))

    def weights(self, levels: Sequence[float]) -> np.ndarray:
        """On (lead, level, scenario): what makes scenarios of quantiles, as `log_odds` has them."""
        steps = logits(levels)
        under = (np.searchsorted(steps, self._odds) - 1).clip(0, len(levels) - 2)
        way = (self._odds - steps[under]) / np.diff(steps)[under]
        places = np.arange(len(levels))[:, None]
        weights = (places == under[:, None]) * (1 - way[:, None])
        return (weights + (places == under[:, None] + 1) * way[:, None]).astype(np.float32)

    def scenarios(
        self, levels: Sequence[float], quantiles: np.ndarray, stations: Sequence[str]
    ) -> np.ndarray:
        """One issue time's, on (lead, station, scenario).

        Each station takes the paths in an order of its own, which makes them err together as much
        as in validation.
        """
        count, shared = len(self.ranks[0]), self.between_stations
        own = [np.random.default_rng(zlib.crc32(s.encode())).normal(size=count) for s in stations]
        draws = np.sqrt(shared) * np.sort(np.random.default_rng(0).normal(size=count))
        draws = draws + np.sqrt(1 - shared) * np.array(own)
        order = self._odds.mean(axis=0).argsort()[draws.argsort(axis=1).argsort(axis=1)]
        return np.take_along_axis(quantiles @ self.weights(levels), order[None], axis=2)


def error_scores(
    levels: Sequence[float], quantiles: np.ndarray, observed: np.ndarray
) -> np.ndarray:
    """Where observations fell among their quantiles, as log-odds on (issue time, lead, station)."""
    with np.errstate(over="ignore"):
        sides = [log_odds(observed, levels, quantiles, side) for side in (-1, 1)]
    return np.clip(sides, -FARTHEST, FARTHEST).mean(axis=0)


def _between_stations(scores: Sequence[np.ndarray]) -> float:
    together = alone = 0.0
    for block in scores:
        sums = np.nansum(block, axis=1, dtype=float)
        squares, others = np.square(sums).sum(axis=1), np.count_nonzero(sums, axis=1) - 1
        together += (np.square(sums.sum(axis=1)) - squares).sum()
        alone += (squares * others).sum()
    return round(float(np.clip(together / alone, 0, 1)), 3) if alone else 0.0


@dataclass(frozen=True)
class Outcomes:
    """What scenarios say of a derived quantity. Arrays lie on (issue time, period, station)."""

    point: np.ndarray
    quantiles: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray]
    """What it can still become, given the hours that are measured."""
    ahead: np.ndarray
    """On (issue time, period): the steps to the period's last."""


def outcomes(
    derived: Derived,
    clock: Clock,
    issues: np.ndarray,
    measured: np.ndarray,
    quantiles: np.ndarray,
    *,
    levels: Sequence[float],
    weights: np.ndarray,
    bounds: tuple[float, float],
    median: bool,
) -> Outcomes:
    """From a target's quantiles on (issue time, lead, station, level). NaN past the horizon.

    `measured` lies on (time, station), from `derived.reach` before the first issue time.
    """
    horizon, stations, count = quantiles.shape[1], quantiles.shape[2], weights.shape[2]
    edges, origin = derived.edges(clock, horizon, issues), issues[0] - derived.reach(clock)
    ahead, window = edges[:, 1:] - issues[:, None], derived.window(clock)
    found = np.full((*ahead.shape, stations, len(levels) + 3), np.nan, np.float32)
    width = max(1, BLOCK_VALUES // (count * (horizon + derived.reach(clock))))
    # Two more scenarios run along the bounds.
    weights = np.pad(weights, [(0, 0), (0, 0), (0, 2)])
    extremes = np.clip(bounds, -UNBOUNDED, UNBOUNDED)
    picks, middle = np.split(_picks([*levels, 0.5], count), [-1], axis=1)
    summary = np.c_[picks, middle if median else np.full(count, 1 / count)]
    for row, issue in enumerate(issues):
        if not (covered := np.count_nonzero(ahead[row] <= horizon)):
            continue
        past = measured[edges[row, 0] + 2 - window - origin : issue + 1 - origin, :, None]
        leads = ahead[row, covered - 1]
        for part in (slice(first, first + width) for first in range(0, stations, width)):
            paths = np.empty((len(past) + leads, past[:, part].shape[1], count + 2), np.float32)
            paths[: len(past)], future = past[:, part], paths[len(past) :]
            np.matmul(quantiles[row, :leads, part], weights[:leads], out=future)
            future.clip(*extremes.tolist(), out=future)
            future[..., count:] = extremes
            values = derived.reduce(clock, paths, np.diff(edges[row, : covered + 1]))
            found[row, :covered, part, :-2] = np.sort(values[..., :count]) @ summary
            found[row, :covered, part, -2:] = values[..., count:]
    return Outcomes(found[..., -3], found[..., :-3], (found[..., -2], found[..., -1]), ahead)


def _picks(levels: Sequence[float], count: int) -> np.ndarray:
    """On (rank, level): the weights that make quantiles of sorted scenarios."""
    places = np.clip(np.multiply(levels, count) - 0.5, 0, count - 1)
    return np.maximum(0, 1 - np.abs(np.arange(count)[:, None] - places))
