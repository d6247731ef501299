"""A sample of a test period that Chronos-2 can afford: about 60 issue times, which cover all hours
and weekdays, each at one of its tiles of up to 16 stations."""

import time

import numpy as np
import torch

from datamodules.splits import odd_stride, periods_of
from datamodules.station_data import StationData
from wlstme.registry import model_class
from wlstme.runs.opening import checked, new_experiment
from wlstme.training.precision import has_bfloat16

ISSUES = 60


def opened(config, *overrides):
    experiment, schema, source = new_experiment(checked(config, overrides))
    return experiment, StationData(schema, source)


def forecasts(model, data, cases, median=True):
    """The 5% quantile, the median or else the point forecast, and the 95% quantile on (forecast,
    lead, 3), and the forecasts per CPU-second."""
    began, found = time.process_time(), []
    levels = [model.quantiles.index(level) for level in (0.05, 0.5, 0.95)]
    for t, stations in cases:
        made = model.predict(data, data.graph.tile(stations), t, t + 1)
        found.append(made.quantiles[0, :, :, 0][..., levels])
        if not median:
            found[-1][..., 1] = made.point[0, :, :, 0]
    found = np.concatenate(found, axis=1).swapaxes(0, 1)
    return found, len(found) / (time.process_time() - began)


class Sample:
    """The `cases` are issue times, each with some stations. `overrides` are Chronos-2's."""

    def __init__(self, config, issues, *overrides):
        self.experiment, self.data = experiment, data = opened(
            config, "--model=chronos", *overrides
        )
        self.clock, groups = data.schema.clock, data.graph.groups
        self.periods = periods_of(experiment.data.split, self.clock)
        ((first, stop),) = self.periods.test.ranges
        start = max(first, data.issue_ranges(self.periods.test)[0][0])
        self.every = odd_stride((stop - start) // issues, 7 * self.clock.per_day)
        self.times = [t for t in range(start, stop - 1) if t % self.every == 0]
        stride = odd_stride(0.38 * len(groups), len(groups))  # so that all tiles have their turn
        self.cases = [(t, groups[n * stride % len(groups)]) for n, t in enumerate(self.times)]
        self.observed = np.concatenate(
            [
                np.where(t + data.schema.leads < stop, data.targets(at, t, t + 1)[:, 0, 0], np.nan)
                for t, at in self.cases
            ]
        )

    def chronos(self, kept):
        """Its forecasts, which stay in the file `kept`. They are made in bfloat16, for speed."""
        if not kept.exists():
            kept.parent.mkdir(parents=True, exist_ok=True)
            model = model_class("chronos")(self.experiment.model, self.data.schema)
            with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(False)):
                np.save(kept, forecasts(model, self.data, self.cases)[0])
        return np.load(kept)

    def of_run(self, run, median=True):
        return forecasts(run.load_model(), run.open_data(), self.cases, median)[0]

    def error(self, found, score="mae"):
        errors = np.abs(found[..., 1] - self.observed)
        return float(np.nanmean(errors) if score == "mae" else np.nanmean(errors**2) ** 0.5)

    def held(self, found):
        inside = (found[..., 0] <= self.observed) & (self.observed <= found[..., 2])
        return float(inside[np.isfinite(self.observed)].mean())
