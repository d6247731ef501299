"""Everything that training fixes about the data. With it, a model needs no training store."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.config import FeatureSettings
from datamodules.schema.scaling import Scale
from datamodules.schema.shifts import ShiftLimits
from datamodules.store.clock import DAY, Clock

LEVEL_DAYS = 30
PROFILE_DAYS = 7
RECENT_STEPS = 24
EARLIER_DAYS, EARLIER_WEEKS = 2, 3
"""Whose same hour a network reads. With the week that each is measured against, they fit in a
level's 30 days."""
AVERAGE_DAYS = (4, 15, 90, 300)
"""From a flood's recession to a season's snow."""
MAX_MEMORY = 2_000
"""The most steps in a trailing mean, which bounds what a forecast must read."""


@dataclass(frozen=True)
class Stations:
    """The stations of the training store, sorted by id. Each list has an entry for each."""

    ids: list[str]
    lat: list[float | None]
    lon: list[float | None]
    trained: list[bool]
    """Whether its targets were trained on, so that it has an embedding of its own."""
    usable: list[bool]
    """Whether it may be a neighbour."""
    held_out: list[bool]
    means: dict[str, list[float | None]]
    """Training means of the targets and past inputs."""
    stds: dict[str, list[float | None]]
    """Training standard deviations of the targets."""
    attributes: dict[str, list[float | str | None]]
    lowest: dict[str, list[float | None]] = field(default_factory=dict)
    highest: dict[str, list[float | None]] = field(default_factory=dict)
    """The range of each variable in training. Runs of format version 1 have none."""


@dataclass(frozen=True)
class Edges:
    """A user's own links. Stations are positions in `Stations`; attributes are z-scores."""

    source: list[int]
    target: list[int]
    attributes: dict[str, list[float]]
    weights: list[float] | None = field(default=None, repr=False)
    """The attribute `weight` as it was given. Not in the repr, of which stored runs hold a digest."""


@dataclass(frozen=True)
class Schema:
    """Variables, scaling, stations and the time step, as plain values that fit in JSON."""

    clock: Clock
    horizon: int
    targets: list[str]
    past: list[str]
    future: list[str]
    static: list[str]
    runs: list[str]
    """The `future` variables that lie on (issued, lead, station)."""
    wind: list[str]
    """The eastward and northward component, or nothing."""
    repair: list[str]
    delay: int
    target_history: bool
    seasonal: bool
    """Whether training saw the year often enough for the day of the year to be an input."""
    scales: dict[str, Scale]
    bounds: dict[str, list[float | None]]
    features: FeatureSettings
    """With `neighbours` cut to what the network offers."""
    stations: Stations
    edges: Edges | None
    fingerprint: str
    """Of all values that the experiment uses, from start to end."""
    codes: dict[str, list[float]] = field(default_factory=dict)
    """The codes for a missing value that each variable had in the training store."""
    shifts: dict[str, ShiftLimits] = field(default_factory=dict)
    """For each target that is an input, the changes of its mean that training saw."""

    zeros: dict[str, float] = field(default_factory=dict)
    """The share of each target's training values that is 0."""
    holidays: list[str] | None = None
    """Their dates, for decades to come if they are a country's."""
    usual_course: bool = False
    """Whether a long history ends with the mean of all earlier days of the same kind."""

    @property
    def follows_records(self) -> bool:
        """Whether a target's level goes with a record or a lasting shift. If not, the target is
        clipped like any input."""
        return bool(self.shifts)

    def led_by_weather(self, name: str) -> bool:
        """Whether the `future` inputs, rather than a trailing mean, give a variable's level."""
        return bool(self.future) and not (self.scales[name].skewed or self.scales[name].local)

    @property
    def scaled_slopes(self) -> list[list[float]]:
        """How each target goes with each `future` input, both scaled. A logarithm has no slope."""
        rows = []
        for target in self.targets:
            slopes = self.shifts[target].slopes if target in self.shifts else {}
            unit = self.scales[target].spread or 1.0
            scaled = {n: slope * self.scales[n].spread / unit for n, (slope, _) in slopes.items()}
            rows.append([0.0 if self.scales[n].skewed else scaled.get(n, 0.0) for n in self.future])
        return rows

    @property
    def leads(self) -> np.ndarray:
        """The leads that are forecast."""
        return np.arange(min(1, self.horizon), self.horizon + 1)

    @property
    def inputs(self) -> list[str]:
        """The variables that a model may read up to the issue time."""
        return [*(self.targets if self.target_history else []), *self.past, *self.future]

    @property
    def variables(self) -> list[str]:
        """All variables that change in time."""
        return [*self.targets, *self.past, *self.future]

    @property
    def fill_steps(self) -> int:
        """How long the last value stands in for a missing input."""
        return min(max(2, self.clock.per_day // 4), 12)

    @property
    def level_steps(self) -> int:
        """The length of the trailing mean, and how far back persistence looks."""
        return min(max(LEVEL_DAYS * DAY // self.clock.duration, 60), MAX_MEMORY)

    @property
    def gap_steps(self) -> int:
        """An empty stretch of this length ends a series: no state is carried across it."""
        return min(max(14, 2 * self.clock.per_day), 200)

    @cached_property
    def profile_lags(self) -> list[int]:
        """The same time of earlier days, far enough back to be known at every lead."""
        day = self.clock.per_day
        if day == 1 or not self.target_history:
            return []
        first = -(-self.horizon // day)
        return [
            day * back
            for back in range(first, first + PROFILE_DAYS)
            if day * back <= self.level_steps
        ]

    @cached_property
    def seasonal_lags(self) -> list[int]:
        """The same time of the latest days and weeks that are known at every lead."""
        day, week = self.clock.per_day, 7 * self.clock.per_day
        if not (self.features.long_history and self.profile_lags):
            return []
        days, weeks = -(-self.horizon // day), -(-self.horizon // week)
        lags = {day * (days + back) for back in range(EARLIER_DAYS)}
        lags |= {week * (weeks + back) for back in range(EARLIER_WEEKS)}
        return sorted(lag for lag in lags if lag + self.seasonal_base <= self.level_steps)

    @cached_property
    def usual_lags(self) -> list[int]:
        """The same time of all the days that make the usual course."""
        if not (self.usual_course and self.seasonal_lags):
            return []
        oldest = self.level_steps - self.seasonal_base
        return list(range(self.profile_lags[0], oldest + 1, self.clock.per_day))

    @property
    def courses(self) -> int:
        """How many earlier courses of each target a network reads."""
        return len(self.seasonal_lags) + bool(self.usual_lags)

    @property
    def seasonal_base(self) -> int:
        """The trailing mean that those values are taken relative to: a week, if there is room."""
        return self.clock.per_day * (7 if 14 * self.clock.per_day <= self.level_steps else 1)

    @cached_property
    def averages(self) -> list[int]:
        """The lengths of the inputs' trailing means, which stand in for the targets' history."""
        if self.target_history or not self.features.long_history:
            return []
        steps = [days * DAY // self.clock.duration for days in AVERAGE_DAYS]
        return [length for length in steps if 1 < length <= MAX_MEMORY]

    @property
    def memory(self) -> int:
        """The steps before a time that its features depend on."""
        longest = max([self.level_steps, *self.averages])
        return longest + self.fill_steps + max(self.clock.per_day, RECENT_STEPS) + 2

    def to_json(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {
            **{part.name: getattr(self, part.name) for part in fields(self)},
            "clock": asdict(self.clock),
            "scales": {name: asdict(scale) for name, scale in self.scales.items()},
            "features": self.features.model_dump(),
            "stations": vars(self.stations),
            "edges": self.edges and vars(self.edges),
            "shifts": {name: asdict(limits) for name, limits in self.shifts.items()},
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Schema":
        """The inverse of `to_json`."""
        parts: dict[str, Any] = {
            "clock": Clock(**values["clock"]),
            "scales": {name: Scale(**scale) for name, scale in values["scales"].items()},
            "features": FeatureSettings(**values["features"]),
            "stations": Stations(**values["stations"]),
            "edges": values["edges"] and Edges(**values["edges"]),
            "shifts": {n: ShiftLimits(**one) for n, one in values.get("shifts", {}).items()},
        }
        return cls(**(values | parts))
