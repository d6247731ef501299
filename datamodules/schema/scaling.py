"""How each variable is brought to unit scale, from its moments in the training period."""

from dataclasses import dataclass, replace

import numpy as np

from datamodules.schema.statistics import Moments

FLOOR = 0.2
"""A skewed variable is scaled as log(value / level + FLOOR), which keeps zeros finite."""
SIZES_APART = 0.35
"""The deviation of the logarithms of stations' means above which their sizes differ widely."""
LIMIT = 8.0
"""Scaled inputs are clipped here, so that one wild value cannot swamp a forecast."""
WIDEST_LIMIT = 40.0
"""About the wettest day in a large network, in standard deviations."""


@dataclass(frozen=True)
class Scale:
    """A variable's training statistics. `std` is 0 for one that never varied."""

    mean: float
    std: float
    lowest: float
    highest: float
    skewed: bool
    """Whether it is scaled as the logarithm of a ratio, rather than as a difference."""
    units: str = ""
    local: float = 0.0
    """The standard deviation within a station, if that is the scaled unit: for a target whose
    stations lie much further apart than each one varies, such as a groundwater head."""
    limit: float = LIMIT
    """Scaled values are clipped above this."""

    @classmethod
    def fit(
        cls, moments: Moments, stations: np.ndarray, logarithm: bool, levelled: bool, units: str
    ) -> "Scale":
        """Pool the chosen stations. Rounding makes the result independent of the order of sums."""
        count, *sums = moments.sums[:, stations].sum(axis=1)
        mean, square, cube = np.divide(sums, count)
        lowest, highest = moments.lowest[stations].min(), moments.highest[stations].max()
        std = np.sqrt(max(square - mean**2, 0)) if highest > lowest else 0.0
        third = cube - 3 * mean * square + 2 * mean**3
        counts, totals = moments.sums[:2, stations]
        local = np.sqrt(max(square - (totals**2 / np.maximum(counts, 1)).sum() / count, 0))
        skewed = (
            logarithm and 0 < 0.3 * mean < local and lowest > -mean / 2 and third > 0.7 * std**3
        )
        sized = (
            logarithm
            and levelled
            and not skewed
            and lowest >= 0
            and _differ_in_size(moments.sums[:3, stations])
        )
        local *= sized or (levelled and not skewed and 1e-5 * std < local < 0.5 * std)
        mean, std, lowest, highest, local = (
            float(f"{x:.7g}") for x in (mean, std, lowest, highest, local)
        )
        return cls(mean, std, lowest, highest, bool(skewed or sized), units, local)

    def unclipped(self) -> "Scale":
        """With a limit that lets the highest value of training through."""
        highest = 0 if self.skewed or not self.std else (self.highest - self.mean) / self.spread
        return replace(self, limit=round(min(max(highest, LIMIT), WIDEST_LIMIT), 1))

    @property
    def spread(self) -> float:
        """The size of one scaled unit: in logarithms if skewed, else in the variable's units."""
        if self.skewed:
            return float(
                np.sqrt(np.log1p(((self.local or self.std) / self.mean / (1 + FLOOR)) ** 2))
            )
        return self.local or self.std

    @property
    def least_level(self) -> np.float32:
        """A skewed variable is divided by its level, which must stay above zero."""
        return np.float32(self.mean * 1e-4 if self.skewed else -np.inf)

    def apply(self, values: np.ndarray, level: np.ndarray | None = None) -> np.ndarray:
        """Scale values around `level`, by default the mean. A constant variable becomes 0."""
        centre = np.float32(self.mean) if level is None else level
        if self.skewed:
            offsets = np.log((np.maximum(values, 0) / centre + FLOOR) / (1 + FLOOR))
        else:
            offsets = values - centre
        return np.clip(offsets * (1 / self.spread if self.std else 0.0), -LIMIT, self.limit)

    def apply_to_level(self, level: np.ndarray) -> np.ndarray:
        """Scale a level itself. It is not clipped, because forecasts are rebuilt from it."""
        offsets = np.log(level / self.mean) if self.skewed else level - self.mean
        return offsets * (1 / self.spread if self.std else 0.0)


def _differ_in_size(sums: np.ndarray) -> bool:
    """Whether stations are larger and smaller copies of each other, as a grid's zones are: their
    means differ widely, and each varies by much the same share of its own."""
    count, total, squares = sums[:, (sums[0] > 1) & (sums[1] > 0)]
    means = total / count
    shares = np.sqrt(np.maximum(squares / count / means**2 - 1, 1e-12))
    return len(means) > 2 and bool(np.log(means).std() > max(SIZES_APART, 2 * np.log(shares).std()))
