"""Predicting a period in units that ranks divide, and scoring and storing each as it comes."""

import signal
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from datamodules.common.allocator import keep_freed_memory
from datamodules.common.console import progress, say
from datamodules.common.errors import UserError, counted, listing
from datamodules.graph import Tile
from datamodules.schema.moves import stored_ids
from datamodules.splits import Period, Periods
from datamodules.station_data import StationData
from wlstme.cluster import ranks
from wlstme.cluster.pausing import Paused, PauseRequests
from wlstme.evaluation import archive, naive
from wlstme.evaluation.accumulator import Accumulator, ForecastBlock
from wlstme.evaluation.events import EVEN_ODDS
from wlstme.evaluation.normals import Normals
from wlstme.evaluation.progress import Progress
from wlstme.evaluation.results import (
    PREDICTIONS,
    REFERENCES,
    observed_future_warning,
    span_text,
)
from wlstme.evaluation.scores import Rules
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.evaluation.uncertainty import Issued, Uncertainty
from wlstme.inference.adaptation import RecentErrors
from wlstme.inference.issuing import Issuer
from wlstme.inference.uncertainty_fit import observed_future
from wlstme.models import Model

UNIT_SECONDS = 30
"""A slow model's units are this short, so that it can pause between two."""


class Scoring:
    """One model's pass over one period."""

    def __init__(
        self,
        model: Model,
        data: StationData,
        period: Period,
        settings: EvaluationSettings,
        uncertainty: Uncertainty,
        normals: Normals,
        whole_horizon: bool = False,
        issues: np.ndarray | None = None,
    ) -> None:
        """`issues` are the steps to score, if not all of the period's."""
        self.model, self.data, self.period, self.schema = model, data, period, data.schema
        self.uncertainty, self.normals = uncertainty, normals
        self.recent = RecentErrors(model, data, uncertainty)
        schema, graph = data.schema, data.graph
        self.every, self.mask = settings.steps_apart(schema.clock), np.array(settings.mask, "f4")
        self.references = ["persistence", *naive.cycles(schema.clock), *naive.BLIND]
        if issues is None:
            ranges = data.issue_ranges(period.issue_times(schema.horizon), whole_horizon)
            issues = np.concatenate([np.arange(*span) for span in ranges or [(0, 0)]])
        way_out = "Lower evaluation.every." if len(issues) else "Choose another store or period."
        issues = issues[issues % self.every == 0]  # counted from 1970, so that all runs agree
        if not len(issues):
            raise UserError(
                f"No value of {listing(schema.targets)} can be scored from "
                f"{period.describe(schema.clock)}. {way_out}"
            )
        order = np.concatenate(graph.groups)
        order = order[data.source.columns[order] >= 0]
        if len(order) <= len(graph.groups[0]):
            order = order[np.argsort(data.source.columns[order])]
        self.order = order
        """The stored stations tile by tile, or as in the store if they fit in one."""
        self.stations = pd.DataFrame(
            {"lat": graph.lat, "lon": graph.lon, "held_out": graph.hidden},
            pd.Index(stored_ids(schema, graph.ids), name="station"),
        ).iloc[order]
        self.accumulators = {
            name: self._accumulator(settings, name) for name in uncertainty.targets
        }
        outputs = sum(
            len(own.leads) * (1 + len(own.rules.levels) + len(uncertainty.probable(name)))
            for name, own in self.accumulators.items()
        )
        self.plan = archive.Plan.of(
            issues,
            len(order),
            len(graph.groups[0]),
            outputs,
            np.inf if settings.keep == "all" else settings.keep,
            schema.clock.per_day,
            self.every,
            UNIT_SECONDS / model.forecast_seconds if model.forecast_seconds else np.inf,
        )

    def _accumulator(self, settings: EvaluationSettings, name: str) -> Accumulator:
        schema, own = self.schema, self.uncertainty.targets[name]
        rules = Rules(
            self.uncertainty.levels_of(name),
            [replace(event, warn_at=settings.warn_at or event.warn_at) for event in own.events],
            settings.of("tolerance", name),
            settings.of("rise", name) or schema.scales[self._target(name)].std,
            ["persistence", *naive.BLIND] if own.derived else self.references,
            schema.target_history,
        )
        if not own.derived:
            return Accumulator(rules, schema.clock, schema.leads, self.stations)
        periods = own.derived.periods(schema.clock, schema.horizon)
        return Accumulator(rules, schema.clock, periods, self.stations, "period")

    def _target(self, name: str) -> str:
        """The target that a quantity is, or is made from."""
        return derived.of if (derived := self.uncertainty.targets[name].derived) else name

    def about(self) -> dict[str, Any]:
        """What a reader of the results must know of them."""
        targets: dict[str, dict[str, Any]] = {}
        for name, accumulator in self.accumulators.items():
            rules = accumulator.rules
            targets[name] = {
                "units": self.schema.scales[self._target(name)].units,
                "rise": rules.rise,
                "tolerance": rules.tolerance,
                "events": [event.name for event in rules.events],
                "warn_at": {event.name: event.warn_at or EVEN_ODDS for event in rules.events},
            }
            if derived := self.uncertainty.derived.get(name):
                targets[name] |= {
                    "derived": derived.model_dump(),
                    "periods": accumulator.leads.tolist(),
                    "quantiles": rules.levels,
                    "references": rules.references,
                }
        return {
            "period": span_text(self.period, self.schema.clock),
            "clock": asdict(self.schema.clock),
            "leads": self.schema.leads.tolist(),
            "quantiles": self.uncertainty.levels,
            "stride": self.plan.stride,
            "every": self.every,
            "mask": self.mask.tolist(),
            "span": [self.period.ranges[0][0], self.period.ranges[-1][1]],
            "references": self.references,
            "target_history": self.schema.target_history,
            "observed_future": observed_future(self.model, self.data, self.plan.issues[0]),
            "targets": targets,
        }

    def run(self, folder: Path | None = None, done: Path | None = None) -> dict[str, Accumulator]:
        """Score the period, and store it in a folder that all ranks see. All ranks must call it.

        The folder `done` records how far it has come, and a later call goes on from there.
        """
        keep_freed_memory()
        record = Progress(done, self.accumulators) if done else None
        earlier = ranks.first(record.earlier) if record else set()
        if folder and not earlier:
            ranks.first(lambda: self._create_stores(folder))
            self._store_references(folder / REFERENCES)
            ranks.barrier()
        units = [unit for unit in enumerate(self.plan.units()) if unit[0] not in earlier]
        if ranks.rank() == 0:
            self._announce(len(earlier), len(units))
        with closing(requests := PauseRequests()), progress(ranks.rank() == 0) as bar:
            if record:
                requests.listen()
            # Ranks agree after each round, as a request to stop may reach only one of them.
            for first in bar.track(range(0, len(units), ranks.count()), description="Predicting"):
                for number, (stations, steps) in units[first + ranks.rank() :][:1]:
                    self._unit(stations, steps, folder)
                    if record:
                        record.note(number)
                if record and any(ranks.gather(requests.pending())):
                    record.save()
                    ranks.barrier()
                    if requests.received == signal.SIGINT:
                        raise KeyboardInterrupt
                    raise Paused("Paused while scoring. The same command resumes.")
        if record:
            record.add_earlier()
        for accumulator in self.accumulators.values():
            accumulator.pool(ranks.total)
        return self.accumulators

    def _announce(self, done: int, left: int) -> None:
        issues, stations = len(self.plan.issues), len(self.order)
        if done:
            say(f"Resuming the scoring at {done / (done + left):.0%}")
        elif (minutes := round(self.model.forecast_seconds * issues * stations / 60)) > 1:
            say(
                f"Predicting {counted(issues, 'issue time')} at {counted(stations, 'station')} takes "
                f"about {minutes:,} CPU-minutes. A larger --evaluation.every scores fewer."
            )

    def _unit(self, stations: slice, steps: np.ndarray, folder: Path | None) -> None:
        tile = self.data.graph.tile(self.order[stations])
        runs = archive.evenly_spaced(steps, self.every)
        parts = [self._score(tile, stations, issues) for issues in runs]
        if folder:
            self.plan.store(folder / PREDICTIONS, stations, steps, parts)

    def forecasts(self, tile: Tile, issues: range) -> dict[str, Issued]:
        """Each quantity's forecasts at evenly spaced issue times."""
        scales = self.recent.scales(issues)
        issuer = Issuer(self.model, self.data, self.uncertainty, tile.stations, issues, scales)
        return issuer.all(issuer.predict(tile))

    def _score(self, tile: Tile, stations: slice, issues: range) -> dict[str, np.ndarray]:
        """Predict and score evenly spaced issue times, and return the variables to store."""
        schema, start, forecasts = self.schema, issues.start, self.forecasts(tile, issues)
        reach = tile.stations, start, issues.stop + schema.horizon
        series = self._series(*reach)
        outputs: dict[str, np.ndarray] = {}
        for position, (name, accumulator) in enumerate(self.accumulators.items()):
            issued, rules, steps, ahead = forecasts[name], accumulator.rules, np.array(issues), None
            if derived := self.uncertainty.derived.get(name):
                ahead = derived.edges(schema.clock, schema.horizon, steps)[:, 1:] - steps[:, None]
            inside = self.period.contains(steps[:, None], schema.leads if ahead is None else ahead)
            block = ForecastBlock(
                start=start,
                stations=np.arange(stations.start, stations.stop),
                issued=issued,
                events=[event.at(self.data.source, tile.stations) for event in rules.events],
                inside=inside,
                observed=series[name],
                references={key: series[f"{name}_{key}"] for key in rules.references},
                frequencies={
                    f"p_{event.name}": self.normals.at(
                        f"{position} {event.name}", self.data, *reach
                    )
                    for event in rules.events
                },
                peaks=None if derived else self.normals.peaks(position, self.data, *reach),
                every=self.every,
                ahead=ahead,
            )
            accumulator.add(block)
            own = {name: issued.point, f"{name}_quantiles": issued.quantiles}
            for event in self.uncertainty.probable(name):
                own[f"{name}_p_{event.name}"] = issued.chances[f"p_{event.name}"]
            outputs |= {key: _blank(v, ~inside) for key, v in own.items() if v is not None}
        return outputs

    def _series(self, stations: np.ndarray, start: int, stop: int) -> dict[str, np.ndarray]:
        """Observations and naive forecasts on (time, station), by the names they are stored as."""
        data, clock, targets = self.data, self.schema.clock, self.schema.targets

        def observed(first: int) -> np.ndarray:
            values = data.observed(stations, first, stop).transpose(1, 0, 2)
            return np.where(np.isin(values, self.mask), np.nan, values)

        references = self.normals.references(data, stations, start, stop)
        whole = {"": observed(start)} | {f"_{key}": values for key, values in references.items()}
        series = {
            name + ending: np.ascontiguousarray(values[..., position])
            for position, name in enumerate(targets)
            for ending, values in whole.items()
        }
        for position, (name, derived) in enumerate(self.uncertainty.derived.items(), len(targets)):
            values = observed(start - derived.reach(clock))[..., targets.index(derived.of)]
            series[name] = derived.series(clock, values, stop)
            theirs = self.normals.derived_references(position, derived, data, stations, start, stop)
            series |= {f"{name}_{key}": values for key, values in theirs.items()}
        return series

    def _create_stores(self, folder: Path) -> None:
        schema, plan = self.schema, self.plan
        forecasts: archive.Variables = {}
        references: archive.Variables = {}
        coords: dict[str, Any] = {"lead": schema.leads}
        for name, accumulator in self.accumulators.items():
            units, rules = schema.scales[self._target(name)].units, accumulator.rules
            forecast = "time", accumulator.axis, "station"
            forecasts[name] = forecast, units
            coords[accumulator.axis] = max(
                coords.get(accumulator.axis, []), accumulator.leads, key=len
            )
            if rules.levels:
                forecasts[f"{name}_quantiles"] = (*forecast, "quantile"), units
                coords["quantile"] = rules.levels
            for event in self.uncertainty.probable(name):
                forecasts[f"{name}_p_{event.name}"] = forecast, "1"
            for event in (e.at(self.data.source, self.order) for e in rules.events if e.label):
                coords[f"{name}_threshold_{event.name}"] = "station", event.value
            names = [name, *(f"{name}_{key}" for key in rules.references)]
            references |= dict.fromkeys(names, (("time", "station"), units))
        axes = archive.coordinates(schema.clock, plan.kept, self.stations)
        axes = axes.assign_coords(coords)
        if names := self.about()["observed_future"]:
            axes.attrs["comment"] = observed_future_warning(names)
        rows = max(1, plan.length // plan.stride)
        archive.create(folder / PREDICTIONS, axes, forecasts, rows, plan.tile)
        axes = archive.coordinates(schema.clock, np.arange(*self._span), self.stations)
        archive.create(folder / REFERENCES, axes, references, archive.UNIT_STEPS, plan.tile)

    @property
    def _span(self) -> tuple[int, int]:
        """From the first issue time to the last target time."""
        first, last = map(int, self.plan.issues[[0, -1]])
        return first, min(last + self.schema.horizon + 1, self.period.ranges[-1][1])

    def _store_references(self, path: Path) -> None:
        first, stop = self._span
        starts = range(first, stop, archive.UNIT_STEPS)
        units = [(stations, start) for stations in self.plan.tiles() for start in starts]
        for stations, start in units[ranks.rank() :: ranks.count()]:
            end = min(start + archive.UNIT_STEPS, stop)
            for name, values in self._series(self.order[stations], start, end).items():
                archive.write(path, name, start - first, stations, values)


def _blank(values: np.ndarray, outside: np.ndarray) -> np.ndarray:
    if outside.any():
        values = values.copy()
        values[outside] = np.nan
    return values


def validation_accumulators(
    model: Model, data: StationData, periods: Periods
) -> dict[str, Accumulator]:
    """Each target's sums over the validation period, uncalibrated. Nothing is stored."""
    plain = Uncertainty.uncalibrated(data.schema, model.quantiles, model.threshold)
    normals, settings = Normals.fit(data, periods.training, plain), EvaluationSettings()
    scoring = Scoring(
        model.validated(), data, periods.validation, settings, plain, normals, whole_horizon=True
    )
    return scoring.run()
