"""Scaling ranges by how they have lately held.

Nothing is carried from one forecast to the next: the recent forecasts of a few stations are made
again, and judged by what had been observed at the issue time. A forecast is therefore the same in a
test period and when it is issued alone.
"""

import numpy as np

from datamodules import anchors
from datamodules.graph import Tile
from datamodules.splits import Period, Periods
from datamodules.station_data import StationData
from wlstme.evaluation import calibration
from wlstme.evaluation.events import logits
from wlstme.evaluation.uncertainty import Adaptation, Uncertainty, median_of
from wlstme.models import Model

DAYS, FEWEST_STEPS, MOST_STEPS = 7, 60, 336
"""Forecasts are recent for a week. Fewer steps would chase noise, and more would cost time."""
STATIONS = 24
"""The most whose errors count, so that the cost does not grow with the network."""
JUDGED = (0.05, 0.95)
"""The range between the levels nearest to these is the one that is made to hold."""
OCTAVE = 8
OCTAVES = np.arange(-OCTAVE, 2 * OCTAVE + 1) / OCTAVE
"""The scales that are tried, from a half to four, as powers of two."""
PRIOR = 0.2
"""The calibration on validation weighs as much as this share of a full set of recent errors."""
EXCESS = 0.2
"""A station's share of misses counts up to this far above the median station's, so that one faulty
sensor does not widen every range."""


def adaptation_of(model: Model, periods: Periods) -> Adaptation | None:
    """For a network with a state, whose recent forecasts are cheap, if it may read its targets."""
    levels = model.quantiles
    has_range = bool(levels) and levels[0] < 0.5 < levels[-1]
    if not (has_range and model.warm_up and model.schema.target_history) or model.forecast_seconds:
        return None
    learned = [periods.training, *[periods.validation] * model.refitted]
    return Adaptation(
        int(np.clip(DAYS * model.schema.clock.per_day, FEWEST_STEPS, MOST_STEPS)),
        [[int(start), int(stop)] for period in learned for start, stop in period.ranges],
    )


class RecentErrors:
    """The scale of each target's ranges, which all stations and leads share."""

    def __init__(self, model: Model, data: StationData, uncertainty: Uncertainty) -> None:
        self.model, self.data, self.uncertainty = model, data, uncertainty
        self._found: dict[range, np.ndarray] = {}

    def scales(self, issues: range) -> np.ndarray | None:
        """On (issue time, target), or None if the ranges do not adapt."""
        if not (adaptation := self.uncertainty.adaptation) or not self._stations().size:
            return None
        if issues not in self._found:
            apart = issues.step >= adaptation.steps
            parts = [range(issue, issue + 1) for issue in issues] if apart else [issues]
            self._found[issues] = np.concatenate([self._scales(adaptation, p) for p in parts])
        return self._found[issues]

    def _stations(self) -> np.ndarray:
        """Of those that had a target in training. Others count only in a store with none such."""
        graph, schema, stored = self.data.graph, self.data.schema, self.data.source.columns >= 0
        means = [graph.from_training(schema.stations.means[name]) for name in schema.targets]
        known = np.isfinite(means).any(axis=0) & ~graph.hidden
        stations = np.flatnonzero(known if (known & stored).any() else stored & ~graph.hidden)
        count = min(len(stations), STATIONS)
        return stations[np.arange(count) * len(stations) // max(count, 1)]

    @property
    def _judged(self) -> list[int]:
        """The positions of the range's two levels."""
        levels = np.array(self.uncertainty.levels)
        return [
            int(np.where((levels - 0.5) * (aim - 0.5) > 0, abs(levels - aim), 1).argmin())
            for aim in JUDGED
        ]

    def _scales(self, adaptation: Adaptation, issues: range) -> np.ndarray:
        counts = self._counts(adaptation, issues)
        prior = PRIOR * np.maximum(adaptation.steps - self.data.schema.leads, 0).sum()
        odds = np.abs(logits(self.uncertainty.levels)[self._judged])
        expected = (1 / (1 + np.exp(odds[:, None] * 2**OCTAVES))).sum(axis=0)
        beyond = counts[..., ::-1].cumsum(axis=-1)[..., ::-1]
        weights = beyond[..., :1] + prior
        missed = (beyond[..., 1:] + prior * expected) / weights
        silent = beyond[..., :1].round() == 0
        silent &= ~silent.all(axis=2, keepdims=True)  # if all are, the prior decides
        usual = np.nanmedian(np.where(silent, np.nan, missed), axis=2, keepdims=True)
        missed, weights = np.minimum(missed, usual + EXCESS), weights * ~silent
        missed = (missed * weights).sum(axis=2) / weights.sum(axis=2)
        octaves = [
            [np.interp(-expected[OCTAVE], -shares, OCTAVES) for shares in row] for row in missed
        ]
        return np.exp2(octaves, dtype=np.float32)

    def _counts(self, adaptation: Adaptation, issues: range) -> np.ndarray:
        """On (issue time, target, station, bin): the recent forecasts, by how many of `OCTAVES`
        they missed. One counts from when it is observed until it is `steps` old."""
        data, schema, steps = self.data, self.data.schema, adaptation.steps
        tile, leads = data.graph.tile(self._stations()), schema.leads[schema.leads < steps]
        first, stop = issues[0] - steps + 1, issues[-1] + 1
        shape = len(schema.targets), len(tile.stations), len(OCTAVES) + 1
        changes = np.zeros((stop - first + steps, *shape))
        cells = np.arange(np.prod(shape), step=shape[2]).reshape(shape[:2]).T
        learned = Period.of(*((since, until) for since, until in adaptation.learned))
        for piece in anchors.pieces(first, stop, self.model.warm_up or 1, data.restarts):
            times = np.arange(piece.first, piece.stop)
            informed = ~np.isnan(data.last_observed(tile.stations, piece.first, piece.stop))
            counted = informed.transpose(1, 0, 2) & ~learned.contains(times)[:, None, None]
            if not counted.any():
                continue
            needed = self._needed(tile, piece.first, piece.stop)[:, : len(leads)]
            time, lead, station, target = at = np.nonzero(counted[:, None] & ~np.isnan(needed))
            # A forecast is split between two bins, so that rounding cannot make a scale jump.
            place = ((needed[at] - OCTAVES[0]) * OCTAVE + 0.5).clip(0, len(OCTAVES) - 1e-3)
            bins, upper = cells[station, target] + place.astype(int), place % 1
            own = changes[piece.first - first : piece.stop - first + steps].reshape(-1)
            for row, sign in [(time + leads[lead], 1), (time + steps, -1)]:
                index = row * changes[0].size + bins
                own += sign * np.bincount(index, 1 - upper, own.size)
                own += sign * np.bincount(index + 1, upper, own.size)
        return changes.cumsum(axis=0)[np.array(issues) - first]

    def _needed(self, tile: Tile, start: int, stop: int) -> np.ndarray:
        """The power of two by which each calibrated range would just have held, on (issue time,
        lead, station, target). NaN where nothing was observed, or the median is on a bound."""
        schema, levels = self.data.schema, self.uncertainty.levels
        prediction = self.model.predict(self.data, tile, start, stop)
        assert prediction.quantiles is not None, "a model with quantile levels predicts them"
        median = median_of(levels, prediction.point, prediction.quantiles)
        observed = self.data.targets(tile.stations, start, stop).transpose(1, 3, 0, 2)
        within = np.transpose([calibration.inner(schema, name) for name in schema.targets])
        error = calibration.errors(median, observed, tuple(within))
        fitted = np.array([self.uncertainty.targets[name].factors for name in schema.targets], "f4")
        factors = fitted[:, 0].swapaxes(0, 1)[:, None]
        under, over = (
            (prediction.quantiles[..., i] - median) * factors[..., i] for i in self._judged
        )
        with np.errstate(all="ignore"):
            return np.log2(np.abs(error / np.where(error < 0, under, over)))
