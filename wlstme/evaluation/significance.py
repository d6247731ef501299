"""Intervals and Diebold-Mariano tests for pooled scores.

Errors come summed over all stations and leads for each stretch of time, such as a day. Whatever
correlation lies within a stretch is thereby kept whole, and the rest is that of one series.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft, special

DRAWS = 2_000
TAIL = 0.025
FEWEST_STRETCHES = 5


@dataclass(frozen=True)
class Losses:
    """A model's summed errors on (seed, stretch), and the forecasts in each stretch."""

    sums: np.ndarray
    counts: np.ndarray
    root: bool = False
    """Whether the errors are squared, and the score is the root of their mean."""

    def scores(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Each seed's score; for `weights` on (stretch, draw), in each draw."""
        weights = np.ones(len(self.counts)) if weights is None else weights
        means = self.sums @ weights / (self.counts @ weights)
        return np.sqrt(means) if self.root else means

    def influence(self) -> np.ndarray:
        """How far each stretch moves each seed's score, to first order."""
        means = self.sums.sum(axis=1, keepdims=True) / self.counts.sum()
        moves = (self.sums - means * self.counts) / self.counts.sum()
        return moves / np.maximum(2 * np.sqrt(means), 1e-150) if self.root else moves


class Estimate(NamedTuple):
    """A score or a difference, its 95% interval, and the two-sided p-value of its being zero."""

    value: float
    low: float
    high: float
    p_value: float


def estimate(model: Losses, rival: Losses | None = None) -> Estimate:
    """A model's mean score over its seeds, less a rival's on the same forecasts."""
    sides = [(1, model)] if rival is None else [(1, model), (-1, rival)]
    value = float(sum(sign * side.scores().mean() for sign, side in sides))
    if (size := len(model.counts)) < FEWEST_STRETCHES:
        return Estimate(value, np.nan, np.nan, np.nan)
    series = np.sum([sign * side.influence().mean(axis=0) for sign, side in sides], axis=0)
    waves = _waves(series)
    seeds = [(_seed_variance(side, waves), len(side.sums) - 1) for _, side in sides]
    parts = [(v, n) for v, n in [(float(_variance(series, waves)), waves), *seeds] if v > 0]
    if not parts:
        return Estimate(value, value, value, float(value == 0))
    variance = sum(v for v, _ in parts)
    freedom = 1 / sum((v / variance) ** 2 / n for v, n in parts)  # Welch and Satterthwaite
    p_value = 2 * special.stdtr(freedom, -abs(value) / np.sqrt(variance))

    random, length = np.random.default_rng(0), size // waves
    weights = _block_weights(size, length, random)
    draws = np.sum([sign * side.scores(weights).mean(axis=0) for sign, side in sides], axis=0)
    draws = (draws - value) * np.sqrt(size / (size - length))
    draws += random.normal(0, np.sqrt(sum(v for v, _ in seeds)), DRAWS)
    widening = special.stdtrit(freedom, TAIL) / special.ndtri(TAIL)  # the blocks are few
    low, high = value + widening * np.quantile(draws, [TAIL, 1 - TAIL])
    return Estimate(value, max(low, 0.0) if rival is None else low, high, float(p_value))


def _waves(series: np.ndarray) -> int:
    """How many of the slowest cosines lie where the series' spectrum is still flat."""
    size, power = len(series), series @ series
    memory = np.clip(series[1:] @ series[:-1] / power if power else 0, 0.01, 0.99)
    flat = size * 0.4 * (1 - memory) / np.sqrt(memory) / np.pi
    return max(2, int(min(0.4 * size ** (2 / 3), flat)))


def _variance(series: np.ndarray, waves: int) -> np.ndarray:
    """The variance of a correlated series' sum, from its mean power in the slowest cosines."""
    power = fft.dct(series, norm="ortho")[..., 1 : waves + 1] ** 2
    return series.shape[-1] * power.mean(axis=-1)


def _seed_variance(model: Losses, waves: int) -> float:
    """What the choice of seeds adds to the variance of their mean, beyond the choice of times."""
    if (seeds := len(model.sums)) < 2:
        return 0.0
    moves = model.influence()
    by_chance = _variance(moves - moves.mean(axis=0), waves).sum() / (seeds - 1)
    return max(0.0, float(model.scores().var(ddof=1) - by_chance)) / seeds


def _block_weights(size: int, length: int, random: np.random.Generator) -> np.ndarray:
    """How often each stretch occurs in each draw of a circular block bootstrap."""
    starts = random.integers(size, size=(DRAWS, -(-size // length), 1))
    drawn = (starts + np.arange(length)).reshape(DRAWS, -1)[:, :size] % size
    cells = drawn + size * np.arange(DRAWS)[:, None]
    return np.bincount(cells.ravel(), minlength=DRAWS * size).reshape(DRAWS, size).T.astype(float)


def holm(p_values: np.ndarray) -> np.ndarray:
    """P-values adjusted for being tested together. NaN stays NaN and does not count."""
    order = np.argsort(p_values)
    tested = np.count_nonzero(~np.isnan(p_values))
    adjusted = np.maximum.accumulate(p_values[order] * (tested - np.arange(len(order))))
    return np.minimum(adjusted, 1)[np.argsort(order)]
