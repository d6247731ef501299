"""One pass over a store, a slab at a time, into a summary whose size does not grow with time."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from datamodules.common.errors import counted, listing
from datamodules.profile import suspicion
from datamodules.profile.correlations import autocorrelations, partial_autocorrelations
from datamodules.schema.statistics import Slab, slabs
from datamodules.store.clock import time_texts
from datamodules.store.missing import Census, declared_measured
from datamodules.store.source import Source

PERIODS, GROUPS = 80, 72
"""Coverage is counted in up to this many periods, and groups of stations."""
SAMPLE_STATIONS, SAMPLE_STEPS, SAMPLE_VALUES = 24, 30_000, 12_000_000
"""Correlations come from the latest steps of evenly spread stations."""
CORRELATED_VALUES = 200_000
BULK_VALUES = 100_000
MOST_LAGS = 200


class _Plan:
    """The periods, groups and sample that all variables share."""

    def __init__(self, source: Source, variables: int) -> None:
        self.source, count, span = source, len(source.stations), source.stop - source.start
        self.periods = np.unique(np.linspace(source.start, source.stop, PERIODS + 1).astype(int))
        self.group = np.arange(count) * min(count, GROUPS) // count
        self.sampled = np.unique(np.linspace(0, count - 1, SAMPLE_STATIONS).astype(int))
        length = min(span, SAMPLE_STEPS, max(SAMPLE_VALUES // (variables * len(self.sampled)), 500))
        self.sample_start = source.stop - length


@dataclass
class _Variable:
    """What has been seen of one variable."""

    plan: _Plan
    census: Census
    found: dict[suspicion.Kind, suspicion.Sighting] = field(default_factory=dict)
    bulk: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        plan, count = self.plan, len(self.plan.group)
        self.count, self.total = np.zeros(count, np.int64), np.zeros(count)
        self.lowest, self.highest = np.full((2, count), np.nan)
        self.covered = np.zeros((plan.group[-1] + 1, len(plan.periods) - 1))
        self.sample = np.full(
            (len(plan.sampled), plan.source.stop - plan.sample_start), np.nan, "f4"
        )

    def add(self, slab: Slab) -> None:
        plan, at = self.plan, slab.stations
        values = plan.source.read(slab.name, slab.start, slab.stop, at)
        seen = ~np.isnan(values)
        self.total[at] += values.sum(axis=1, where=seen, dtype=float)
        self.lowest[at] = np.fmin(self.lowest[at], np.fmin.reduce(values, axis=1))
        self.highest[at] = np.fmax(self.highest[at], np.fmax.reduce(values, axis=1))
        first, last = np.searchsorted(plan.periods, [slab.start, slab.stop - 1], side="right") - 1
        cuts = np.maximum(plan.periods[first : last + 1] - slab.start, 0)
        counts = np.add.reduceat(seen, cuts, axis=1, dtype=np.int32)
        np.add.at(self.covered[:, first : last + 1], plan.group[at], counts)
        self.count[at] += counts.sum(axis=1)
        for kind, case in suspicion.sightings(values, at, slab.start, self.census).items():
            self.found[kind] = (
                suspicion.merged(kind, self.found[kind], case) if kind in self.found else case
            )
        self._keep_samples(slab, values)

    def _keep_samples(self, slab: Slab, values: np.ndarray) -> None:
        plan = self.plan
        size = len(plan.group) * (plan.source.stop - plan.source.start)
        drawn = values.ravel()
        if size > BULK_VALUES:
            random = np.random.default_rng(len(self.bulk))
            drawn = drawn[random.integers(drawn.size, size=BULK_VALUES * drawn.size // size + 1)]
        self.bulk.append(drawn[~np.isnan(drawn)])
        if (start := max(slab.start, plan.sample_start)) < slab.stop:
            _, rows, theirs = np.intersect1d(plan.sampled, slab.stations, return_indices=True)
            times = slice(start - plan.sample_start, slab.stop - plan.sample_start)
            self.sample[rows, times] = values[theirs, start - slab.start :]

    def findings(self) -> list[tuple[str, str]]:
        """What is suspicious, and where."""
        source, count = self.plan.source, int(self.count.sum())
        if not count:
            return [("no values at all", "")]
        rows = []
        bulk = np.concatenate(self.bulk)
        for text, case in suspicion.findings(self.found, bulk, count, self.census):
            time = time_texts(source.clock.times(np.array([case.step])), source.clock)
            rows.append((text, f"{source.stations[case.station]}, {time[0]}"))
        ids = np.array(source.stations, object)
        copies = [f"{ids[copy]} (of {ids[first]})" for copy, first in self._copies()]
        for text, named in [
            ("no values", ids[self.count == 0]),
            ("a copy of another's series", copies),
        ]:
            if len(named):
                rows.append((f"{text} at {counted(len(named), 'station')}", listing(named)))
        return rows

    def _copies(self) -> list[tuple[int, int]]:
        """Each station with the same count, sum and extremes as an earlier one, and that one."""
        marks = np.stack([self.count, self.total, self.lowest, self.highest], axis=1)
        first: dict[bytes, int] = {}
        varied = np.flatnonzero((self.lowest < self.highest) & (self.count >= 100)).tolist()
        pairs = [(s, first.setdefault(marks[s].tobytes(), s)) for s in varied]
        return [(station, twin) for station, twin in pairs if station != twin]


def summarise(source: Source) -> xr.Dataset:
    """Statistics by station, coverage, correlations and suspicious values of each variable."""
    names, clock = source.measured(), source.clock
    plan = _Plan(source, len(names))
    lags = int(min(max(3 * clock.per_day, 30), MOST_LAGS, (source.stop - plan.sample_start) // 2))
    measured = [declared_measured(source.dataset[name].attrs) for name in names]
    variables, rows = [_Variable(plan, Census(measured=own)) for own in measured], []
    for name, variable in zip(names, variables, strict=True):
        for slab in slabs(source, name):
            variable.add(slab)
        rows += [(name, *row) for row in variable.findings()]
        variable.bulk.clear()

    def each(attribute: str) -> np.ndarray:
        return np.array([getattr(variable, attribute) for variable in variables])

    count, possible = each("count"), np.outer(np.bincount(plan.group), np.diff(plan.periods))
    own = np.array([autocorrelations(variable.sample, lags) for variable in variables])
    by_station, findings = ("variable", "station"), np.array(rows, object).reshape(-1, 3).T
    ids = np.array(source.stations, object)
    return xr.Dataset(
        {
            "count": (by_station, count),
            "mean": (by_station, each("total") / np.where(count > 0, count, np.nan)),
            "lowest": (by_station, each("lowest")),
            "highest": (by_station, each("highest")),
            "coverage": (("variable", "group", "period"), each("covered") / possible),
            "correlation": (("variable", "other"), _correlations(variables)),
            "autocorrelation": (("variable", "lag"), own),
            "partial_autocorrelation": (("variable", "lag"), [*map(partial_autocorrelations, own)]),
            "suspect": ("finding", findings[0]),
            "suspicion": ("finding", findings[1]),
            "example": ("finding", findings[2]),
        },
        {
            "variable": names,
            "other": names,
            "units": (
                "variable",
                [str(source.dataset[name].attrs.get("units", "")) for name in names],
            ),
            "station": ids,
            "lat": ("station", source.attribute("lat")),
            "lon": ("station", source.attribute("lon")),
            "group": ids[np.unique(plan.group, return_index=True)[1]],
            "period": clock.times(plan.periods[:-1]),
            "period_stop": ("period", clock.times(plan.periods[1:])),
            "lag": np.arange(lags + 1),
        },
        {
            "step": str(clock),
            "steps": source.stop - source.start,
            "sample": f"the last {source.stop - plan.sample_start:,} steps of "
            f"{counted(len(plan.sampled), 'station')}",
        },
    )


def _correlations(variables: list[_Variable]) -> np.ndarray:
    """Pearson's, of departures from each station's mean, over the rows that hold both variables."""
    size = variables[0].sample.size
    rows = np.random.default_rng(0).permutation(size)[
        : CORRELATED_VALUES * 16 // max(len(variables), 16)
    ]
    columns = {}
    for number, variable in enumerate(variables):
        sample = pd.DataFrame(variable.sample.T)
        columns[number] = (sample - sample.mean()).to_numpy().ravel()[rows]
    return pd.DataFrame(columns).corr(min_periods=3).to_numpy()
