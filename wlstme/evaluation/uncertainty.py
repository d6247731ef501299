"""From a model's raw quantiles to calibrated ones and the chances of passing thresholds.

Scoring and daily forecasts both go through `Uncertainty`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.common.errors import UserError
from datamodules.common.files import check_version, read_json
from datamodules.derived import Derived
from wlstme.evaluation.events import Event, chance, limits
from wlstme.evaluation.scenarios import Copula, Outcomes

if TYPE_CHECKING:
    from datamodules.schema import Schema
    from datamodules.store.source import Source

UNCERTAINTY_VERSION = 3
UNCERTAINTY_FILE = "uncertainty.json"
USUAL_QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]


@dataclass(frozen=True)
class Issued:
    """One quantity's forecasts, on (issue time, lead or period, station). NaN where none is made."""

    point: np.ndarray
    quantiles: np.ndarray | None = None
    chances: dict[str, np.ndarray] = field(default_factory=dict)
    """By names such as `p_above_75`."""


@dataclass(frozen=True)
class TargetCalibration:
    """What is known of the uncertainty of one target or derived quantity."""

    bounds: Sequence[float | None]
    events: list[Event] = field(default_factory=list)
    classified: float | None = None
    """The value that a classifier's own probability is about."""
    factors: list[list[list[float]]] | None = None
    """What each quantile's distance from the median is multiplied by, on (monitored or hidden
    station, lead, quantile). A derived quantity has the steps to its period's end for leads."""
    kriged: float = 0.0
    """The share of a site's forecast that comes from the forecasts of the stations around it."""
    occurrence: list[list[float]] | None = None
    """For a target that is mostly 0: values of `amount_of`, and the chance of more than 0 at each.
    A few quantiles cannot show where a mass at 0 ends."""
    copula: Copula | None = None
    """For a target that quantities are derived from."""
    derived: Derived | None = None

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "TargetCalibration":
        """From its part of `Uncertainty.to_json`."""
        parts: dict[str, Any] = {"events": [Event(**event) for event in values["events"]]}
        for key, kind in {"copula": Copula, "derived": Derived}.items():
            parts[key] = values.get(key) and kind(**values[key])
        return cls(**(values | parts))


@dataclass(frozen=True)
class Adaptation:
    """Which forecasts' errors scale the ranges."""

    steps: int
    """Those issued within this many steps."""
    learned: list[list[int]]
    """But for those issued in these ranges of steps, where the model knows the outcome."""


@dataclass(frozen=True)
class Uncertainty:
    """A run's quantile levels, and each target's calibration and events."""

    levels: list[float]
    targets: dict[str, TargetCalibration]
    """The targets, then the derived quantities."""
    observed_future: list[str] | None = None
    """The `future` inputs that were no issued forecasts in the validation period, if that is known."""
    adaptation: Adaptation | None = None

    @classmethod
    def uncalibrated(
        cls, schema: "Schema", levels: Sequence[float], classified: Mapping[str, float]
    ) -> "Uncertainty":
        """Quantiles as the model gives them, and no event but a classifier's own."""
        targets = {}
        for name in schema.targets:
            value = float(classified[name]) if name in classified else None
            events = [] if value is None else [Event("above", value)]
            targets[name] = TargetCalibration(schema.bounds[name], events, value)
        return cls(list(levels), targets)

    @classmethod
    def of_run(
        cls,
        folder: Path,
        schema: "Schema",
        levels: Sequence[float],
        classified: Mapping[str, float],
    ) -> "Uncertainty":
        """What a run's folder holds, or `uncalibrated` for a run that was never scored."""
        if not (path := Path(folder) / UNCERTAINTY_FILE).is_file():
            return cls.uncalibrated(schema, levels, classified)
        way_out = "Delete it and run `wlstme evaluate`."
        try:
            return cls.from_json(read_json(path, way_out))
        except (KeyError, TypeError):
            raise UserError(f"{path} is damaged. {way_out}") from None

    def to_json(self) -> dict[str, Any]:
        """Plain values for JSON."""
        values = asdict(self)
        for name, derived in self.derived.items():
            values["targets"][name]["derived"] = derived.model_dump()
        return {"version": UNCERTAINTY_VERSION, **values}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Uncertainty":
        """The inverse of `to_json`."""
        check_version(values["version"], UNCERTAINTY_VERSION, "The calibration")
        targets = {
            name: TargetCalibration.from_json(one) for name, one in values["targets"].items()
        }
        adaptation = Adaptation(**kept) if (kept := values.get("adaptation")) else None
        return cls(values["levels"], targets, values.get("observed_future"), adaptation)

    @property
    def kriged(self) -> list[float]:
        """Each target's `TargetCalibration.kriged`."""
        return [own.kriged for own in self.targets.values() if not own.derived]

    @property
    def derived(self) -> dict[str, Derived]:
        """The definitions of the derived quantities."""
        return {name: own.derived for name, own in self.targets.items() if own.derived}

    @property
    def scenario_levels(self) -> list[float]:
        """The levels of derived quantities, which have quantiles even if the model has none."""
        return self.levels or USUAL_QUANTILES

    def levels_of(self, name: str) -> list[float]:
        """The levels of a quantity's quantiles, if any."""
        return self.scenario_levels if self.targets[name].derived else self.levels

    def probable(self, name: str) -> list[Event]:
        """A quantity's events that get a probability."""
        own, any_value = self.targets[name], len(self.levels_of(name)) > 1
        return [e for e in own.events if any_value or (not e.label and e.value == own.classified)]

    def at(self, source: "Source", stations: np.ndarray) -> "Uncertainty":
        """For forecasts at these stations, which may have thresholds of their own."""
        targets = {
            name: replace(own, events=[event.at(source, stations) for event in own.events])
            for name, own in self.targets.items()
        }
        return replace(self, targets=targets)

    def conclude(self, name: str, outcomes: Outcomes) -> Issued:
        """A derived quantity's calibrated forecasts."""
        own, levels, factors = self.targets[name], self.scenario_levels, None
        if own.factors is not None:
            factors = np.array(own.factors[0], np.float32).take(outcomes.ahead, 0, mode="clip")
            factors = np.moveaxis(factors, -1, 0)[..., None]
        quantiles = _calibrated(
            levels, outcomes.point, outcomes.quantiles, factors, outcomes.bounds
        )
        chances = {f"p_{e.name}": chance(e, levels, quantiles, outcomes.bounds) for e in own.events}
        return Issued(outcomes.point, quantiles, chances)

    def apply(
        self,
        target: str,
        point: np.ndarray,
        quantiles: np.ndarray | None = None,
        probability: np.ndarray | None = None,
        hidden: np.ndarray | None = None,
        scales: np.ndarray | None = None,
    ) -> tuple[np.ndarray | None, dict[str, np.ndarray]]:
        """One target's calibrated quantiles, and its probabilities by name, as in `p_above_75`.

        `point` lies on (issue time, lead, station); `hidden` marks the places with no monitor, and
        `scales` widen or narrow the calibrated ranges of each issue time.
        """
        own, chances, positive = self.targets[target], {}, None
        if quantiles is not None and own.occurrence:
            amounts, shares = own.occurrence
            positive = np.interp(amount_of(quantiles), amounts, shares).astype(np.float32)
        if quantiles is not None:
            hidden = np.zeros(point.shape[2], bool) if hidden is None else hidden
            factors = None
            if own.factors is not None:
                factors = np.array(own.factors, np.float32)[hidden.astype(int)].T.copy()
                factors = factors if scales is None else factors[:, None] * scales[:, None, None]
            quantiles = _calibrated(self.levels, point, quantiles, factors, own.bounds)
        for event in self.probable(target):
            if probability is not None and not event.label and event.value == own.classified:
                chances[f"p_{event.name}"] = (
                    probability if event.side == "above" else 1 - probability
                )
            elif quantiles is not None:
                chances[f"p_{event.name}"] = chance(event, self.levels, quantiles, own.bounds)
                if positive is not None and event.side == "above":
                    found = chances[f"p_{event.name}"]
                    capped = np.where(event.limit > 0, np.minimum(found, positive), positive)
                    chances[f"p_{event.name}"] = np.where(event.limit >= 0, capped, found)
        if quantiles is not None and positive is not None:  # the lowest levels lie in the mass at 0
            quantiles[positive[..., None] <= 1 - np.array(self.levels)] = 0
        return quantiles, chances


def amount_of(quantiles: np.ndarray) -> np.ndarray:
    """How much the uncalibrated quantiles expect of a target that is never negative."""
    return np.maximum(quantiles, 0).mean(axis=-1)


def median_of(levels: Sequence[float], point: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """The 50% quantile, or else the point forecast held between the quantiles on either side."""
    if 0.5 in levels:
        return quantiles[..., list(levels).index(0.5)]
    under = int(np.searchsorted(levels, 0.5))
    point = np.maximum(point, quantiles[..., under - 1]) if under else point
    return np.minimum(point, quantiles[..., under]) if under < len(levels) else point


def _calibrated(
    levels: list[float],
    point: np.ndarray,
    quantiles: np.ndarray,
    factors: np.ndarray | None,
    bounds: Sequence[Any],
) -> np.ndarray:
    """Stretched about the median by each level's `factors`, put in order, and within the bounds."""
    planes = np.array(np.moveaxis(quantiles, -1, 0), np.float32, order="C")
    result = np.moveaxis(planes, 0, -1)
    median = np.array(median_of(levels, point, result))
    for i, plane in enumerate(planes):
        if factors is not None and levels[i] != 0.5:
            plane -= median
            plane *= factors[i]
            plane += median
    under = int(np.searchsorted(levels, 0.5))
    for keep, side in [(np.minimum, planes[:under][::-1]), (np.maximum, planes[under:])]:
        inner = median
        for plane in side:
            inner = keep(plane, inner, out=plane)
    planes.clip(*limits(bounds), out=planes)
    return result
