"""From a model's prediction to what is issued. Scoring and `forecast` both come through here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from datamodules.common.errors import UserError
from datamodules.graph import Tile
from datamodules.station_data import StationData
from wlstme import kriging
from wlstme.evaluation.events import limits
from wlstme.evaluation.scenarios import Copula, Outcomes, outcomes
from wlstme.evaluation.uncertainty import Issued, Uncertainty
from wlstme.models import Model, Prediction


def joined(parts: list[Prediction], axis: int, kept: Any = ...) -> Prediction:
    """Predictions end to end along an axis, and of those the part that the index `kept` takes."""
    fields = {name: [vars(part)[name] for part in parts] for name in vars(parts[0])}
    return Prediction(
        **{
            name: (np.concatenate(arrays, axis) if parts[1:] else arrays[0])[kept]
            for name, arrays in fields.items()
            if arrays[0] is not None
        }
    )


@dataclass(frozen=True)
class Issuer:
    """Calibrates predictions for some stations and issue times, and derives quantities from them."""

    model: Model
    data: StationData
    uncertainty: Uncertainty
    stations: np.ndarray
    issues: range
    scales: np.ndarray | None = None
    """Of the ranges, as `RecentErrors` gives them."""

    def predict(self, tile: Tile) -> Prediction:
        """The times between are predicted too if that is cheaper than a warm-up for each."""
        issues = self.issues

        def between(start: int, stop: int) -> Prediction:
            return kriging.predict(
                self.model, self.data, tile, start, stop, self.uncertainty.kriged
            )

        if issues.step <= (self.model.warm_up or 1):
            return joined([between(issues.start, issues.stop)], 0, np.s_[:: issues.step])
        return joined([between(step, step + 1) for step in issues], 0)

    def all(self, prediction: Prediction) -> dict[str, Issued]:
        """Each target's forecasts, then each derived quantity's."""
        issued = self.targets(prediction)
        for name, derived in self.uncertainty.derived.items():
            issued[name] = self.here.conclude(name, self.outcomes(name, issued[derived.of]))
        return issued

    @property
    def here(self) -> Uncertainty:
        """With the thresholds of these stations."""
        return self.uncertainty.at(self.data.source, self.stations)

    def targets(self, prediction: Prediction) -> dict[str, Issued]:
        """Each target's point forecast, calibrated quantiles and probabilities."""
        issued, here, hidden = {}, self.here, self.data.graph.hidden[self.stations]
        for position, name in enumerate(self.data.schema.targets):
            point = np.ascontiguousarray(prediction.point[..., position], np.float32)
            raw, probability = (
                None if values is None else values[:, :, :, position].astype(np.float32, copy=False)
                for values in (prediction.quantiles, prediction.probability)
            )
            if not all(one is None or np.isfinite(one).all() for one in (point, raw, probability)):
                raise UserError(
                    f"The model's forecasts of {name} from "
                    f"{self.data.schema.clock.label(self.issues.start)} on are not all finite. "
                    "Check its inputs, or train it again."
                )
            scales = None if self.scales is None else self.scales[:, position]
            issued[name] = Issued(point, *here.apply(name, point, raw, probability, hidden, scales))
        return issued

    def spreads(self, target: str) -> np.ndarray:
        """Each station's standard deviation in training, or else the network's."""
        schema = self.data.schema
        own = np.array([*schema.stations.stds[target], None], np.float32)
        own = own[self.data.graph.known[self.stations]]
        return np.where(own > 0, own, schema.scales[target].std or 1).astype(np.float32)

    def marginals(self, target: str, issued: Issued) -> np.ndarray:
        """The quantiles that a target's scenarios run through."""
        if issued.quantiles is not None:
            return issued.quantiles
        errors = np.array(self._copula(target).errors, np.float32)[:, None]
        return issued.point[..., None] + errors * self.spreads(target)[:, None]

    def outcomes(self, name: str, issued: Issued) -> Outcomes:
        """A derived quantity before its calibration, from its target's forecasts."""
        derived, schema = self.uncertainty.derived[name], self.data.schema
        first = self.issues[0] - derived.reach(schema.clock)
        levels = self.uncertainty.scenario_levels
        measured = self.data.source.read(derived.of, first, self.issues[-1] + 1, self.stations).T
        measured[:, self.data.graph.hidden[self.stations] | (not schema.target_history)] = np.nan
        return outcomes(
            derived,
            schema.clock,
            np.array(self.issues),
            measured,
            self.marginals(derived.of, issued),
            levels=levels,
            weights=self._copula(derived.of).weights(levels),
            bounds=limits(schema.bounds[derived.of]),
            median=self.model.loss == "mae",
        )

    def scenarios(self, target: str, issued: Issued) -> np.ndarray:
        """Those of the first issue time, on (lead, station, scenario)."""
        ids = [self.data.graph.ids[station] for station in self.stations]
        levels, quantiles = self.uncertainty.scenario_levels, self.marginals(target, issued)[0]
        paths = self._copula(target).scenarios(levels, quantiles, ids)
        return paths.clip(*limits(self.data.schema.bounds[target]))

    def _copula(self, target: str) -> Copula:
        copula = self.uncertainty.targets[target].copula
        assert copula, "a target that quantities are derived from has one"
        return copula
