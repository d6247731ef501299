"""Finding the factors by which quantiles must be stretched about the median to hold.

Of the observations above the median, a tenth should pass the 95% quantile, and likewise below.
Asking this of each side alone keeps a passing bias of the median out of the ranges' widths.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from datamodules.schema import Schema
from wlstme.evaluation.events import limits
from wlstme.evaluation.uncertainty import amount_of, median_of

OCTAVES = 6
"""Factors lie within this many doublings of 1."""
BINS = 24 * 2 * OCTAVES
BORROWED = 500
"""Each lead's cases are joined by this many drawn from all leads."""
FEWEST = 4
"""A quantile stays as it is unless this many cases are expected beyond it."""
NEAR_BOUND = 0.01
"""A median within this many standard deviations of a bound sits on it."""
AMOUNTS = np.r_[0, np.geomspace(1e-3, 10, 27)]
"""The edges of classes of a forecast's mean quantile, in the target's standard deviations."""
FEWEST_IN_CLASS = 30


def occurrences(quantiles: np.ndarray, observed: np.ndarray, std: float) -> np.ndarray:
    """For each class of forecast: its cases, their summed amounts, and those that were over 0."""
    seen = ~np.isnan(observed)
    amounts = amount_of(quantiles)[seen]
    classes = np.searchsorted(AMOUNTS[1:] * std, amounts)
    return np.array(
        [np.bincount(classes, w, len(AMOUNTS)) for w in (None, amounts, observed[seen] > 0)]
    )


def occurrence_curve(sums: np.ndarray) -> list[list[float]] | None:
    """Amounts, and the rising chance of more than 0 at each, from summed `occurrences`."""
    cases, amounts, positive = sums[:, sums[0] >= FEWEST_IN_CLASS]
    if not cases.size:
        return None
    shares = positive / cases
    rising = np.maximum.accumulate(shares) + np.minimum.accumulate(shares[::-1])[::-1]
    return [(amounts / cases).tolist(), (rising / 2).tolist()]


def inner(schema: Schema, target: str) -> tuple[float, float]:
    """A median outside these sits on a bound, such as no rain, and does not halve the outcomes."""
    low, high = limits(schema.bounds[target])
    margin = NEAR_BOUND * schema.scales[target].std
    return low + margin, high - margin


def errors(median: np.ndarray, observed: np.ndarray, within: Sequence[Any]) -> np.ndarray:
    """Of the medians that lie `within` two limits; NaN for the others."""
    return np.where((median > within[0]) & (median < within[1]), observed - median, np.nan)


def add_stretches(
    counts: np.ndarray,
    levels: Sequence[float],
    point: np.ndarray,
    quantiles: np.ndarray,
    observed: np.ndarray,
    within: tuple[Any, Any],
    leads: np.ndarray,
) -> None:
    """Add to histograms on (lead, quantile, bin) the factor that would just reach each observation.

    Arrays lie on (issue time, lead, station), and `leads` gives the rows of `counts` for the first
    two axes.
    """
    median = median_of(levels, point, quantiles)
    error = errors(median, observed, within)
    leads = np.broadcast_to(leads[..., None], point.shape)
    for i, level in enumerate(levels):
        reach = quantiles[..., i] - median
        same_side = (error * reach > 0) & (level != 0.5)
        octaves = np.log2(error[same_side] / reach[same_side])
        bins = ((octaves + OCTAVES) * (BINS / 2 / OCTAVES)).clip(0, BINS - 1).astype(int)
        found = np.bincount(leads[same_side] * BINS + bins, minlength=len(counts) * BINS)
        counts[:, i] += found.reshape(-1, BINS)


def factors(levels: Sequence[float], counts: np.ndarray) -> np.ndarray:
    """The factors on (lead, quantile) from summed `stretches`; NaN where cases are too few."""
    found = np.full(counts.shape[:2], np.nan)
    edges = np.linspace(-OCTAVES, OCTAVES, BINS + 1)
    for i, level in enumerate(levels):
        inside, pooled = abs(2 * level - 1), counts[:, i].sum(axis=0)
        if pooled.sum() * (1 - inside) < FEWEST:
            continue
        for lead, own in enumerate(counts[:, i]):
            running = np.r_[0, np.cumsum(own + pooled * BORROWED / pooled.sum())]
            found[lead, i] = 2 ** np.interp(inside * running[-1], running, edges)
    return found
