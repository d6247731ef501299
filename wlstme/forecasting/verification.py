"""Issued forecasts beside what the store says happened, scored as a run's test period is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from datamodules.common.console import say
from datamodules.common.errors import UserError, counted, listing
from datamodules.config import DataConfig
from datamodules.derived import Derived
from datamodules.graph import Tile
from datamodules.schema.fitting import fit_schema
from datamodules.splits import Period
from datamodules.station_data import StationData
from datamodules.store.clock import DAY
from datamodules.store.missing import Census, declared_measured
from datamodules.store.source import Source
from datamodules.tables import LiveTable
from wlstme.baselines.persistence import Persistence
from wlstme.evaluation import thresholds
from wlstme.evaluation.accumulator import Accumulator
from wlstme.evaluation.events import Event
from wlstme.evaluation.normals import Normals
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.evaluation.uncertainty import Issued, TargetCalibration, Uncertainty
from wlstme.forecasting.issued import OF_EVENT, QUANTILE
from wlstme.inference.scoring import Scoring

HISTORY_DAYS = 3 * 365
"""Climatology comes from at most this long before the first forecast."""
HELD_VALUES = 100_000_000


def _definitions(rows: pd.DataFrame) -> dict[str, Derived]:
    """Those of the derived quantities among the rows."""
    kinds = rows[["variable", "definition"]].drop_duplicates()
    if unlike := listing(kinds["variable"][kinds["variable"].duplicated()].unique()):
        raise UserError(f"The files define {unlike} in several ways. Verify those apart.")
    return {name: Derived.described(text) for name, text in kinds.to_numpy() if text}


def with_observations(rows: pd.DataFrame, dataset: xr.Dataset) -> tuple[pd.DataFrame, Source]:
    """The rows that the store can judge, with `observed` and `day`, and its part that they need."""
    whole, derived = Source(dataset), _definitions(rows)
    quantities = [*whole.measured(), *(n for n, d in derived.items() if d.of in whole.measured())]
    for column, known in [("variable", quantities), ("station", whole.stations)]:
        there = rows[column].isin(known)
        if absent := listing(rows[column][~there].unique()):
            if not there.any():
                raise UserError(f"The store has no {column} {absent}, only {listing(known)}.")
            say(f"Not in the store, so not verified: {absent}.")
        rows = rows[there]
    clock, aimed = whole.clock, rows["aimed"].to_numpy()
    start = max(whole.start, rows["issued"].min() - HISTORY_DAYS * DAY // clock.duration)
    span = int(min(start, rows["issued"].min())), int(aimed.max()) + 1
    source = Source(dataset, sorted(rows["station"].unique()), span)
    places = pd.Index(source.stations).get_indexer(rows["station"])
    observed = np.full(len(rows), np.nan, np.float32)
    for name, own in rows.groupby("variable").indices.items():
        target = derived[name].of if name in derived else str(name)
        if target not in source.codes:
            census = Census(measured=declared_measured(dataset[target].attrs))
            census.add(source.read(target, *span))
            source.codes[target] = list(census.codes())
        values = thresholds.read(source, derived.get(name, target), *span).T
        observed[own] = values[places[own], aimed[own] - span[0]]
    rows = rows.assign(observed=observed, day=rows["issued"] // clock.per_day)
    if np.isnan(observed).all():
        raise UserError(
            f"The store has no observation yet of the times forecast, {clock.label(aimed.min())} to "
            f"{clock.label(aimed.max())}. Add them with `wlstme ingest --append`."
        )
    if waiting := int(np.isnan(observed).sum()):
        say(f"There is no observation for {waiting:,} of {counted(len(rows), 'forecast')}.")
    return rows[rows["observed"].notna().groupby(rows["variable"]).transform("any")], source


class Verification(Scoring):
    """Scoring whose forecasts come from a table. Its references know what the forecasts knew."""

    def __init__(self, rows: pd.DataFrame, source: Source, target_history: bool) -> None:
        derived, issues = _definitions(rows), np.unique(rows["issued"])
        names = rows["variable"].unique()
        targets = list(dict.fromkeys(derived[n].of if n in derived else n for n in names))
        if len(targets) * len(source.stations) * (source.stop - source.start) < HELD_VALUES:
            source.hold(targets)
        earlier = [source.read(name, source.start, issues[0] + 1) for name in targets]
        known = source.stop if np.isnan(earlier).all(axis=(1, 2)).any() else issues[0] + 1
        steps = {"start": source.start, "validation": known, "end": source.stop - 1}
        horizon = int((rows["aimed"] - rows["issued"]).max())
        split = {key: source.clock.label(step) for key, step in steps.items()}
        task = {"horizon": horizon, "target_history": target_history and horizon > 0}
        config = DataConfig.parse({"store": "", "targets": targets, "split": split} | task)
        naive = Persistence.Settings.parse({"name": "persistence", "neighbours": 0})
        data = StationData(fit_schema(config, naive, source), source, table=LiveTable)
        uncertainty = _uncertainty(rows, targets, derived)
        # A chance is judged by the threshold that it was issued for, not by the store's.
        labels = [event.label for own in uncertainty.targets.values() for event in own.events]
        source.dataset = source.dataset.drop_vars(labels, errors="ignore")
        normals = Normals.fit(data, Period.of((source.start, known)), uncertainty)
        period, model = Period.of((issues[0], source.stop)), Persistence(naive, data.schema)
        settings = EvaluationSettings()
        super().__init__(model, data, period, settings, uncertainty, normals, issues=issues)
        rows = rows.assign(place=pd.Index(source.stations).get_indexer(rows["station"]))
        rows = rows.sort_values("issued")
        self.rows = {name: rows[rows["variable"] == name] for name in self.accumulators}

    def about(self) -> dict[str, Any]:
        """With, as each `warn_at`, the lowest chance at which a warning was issued."""
        about = super().about()
        about["targets"] = {
            name: own for name, own in about["targets"].items() if len(self.rows[name])
        }
        for name, own in about["targets"].items():
            rows, chosen = self.rows[name], own["warn_at"]
            for event in (event for event in chosen if f"warn_{event}" in rows):
                if len(warned := rows[f"p_{event}"][rows[f"warn_{event}"] > 0]):
                    chosen[event] = round(float(warned.min()), 2)
        return about

    def run(self, folder: Path | None = None, done: Path | None = None) -> dict[str, Accumulator]:
        """Without a target of which the files hold only derived quantities."""
        found = super().run(folder, done)
        return {name: sums for name, sums in found.items() if len(self.rows[name])}

    def forecasts(self, tile: Tile, issues: range) -> dict[str, Issued]:
        return {name: self._arrays(name, tile, issues) for name in self.accumulators}

    def _arrays(self, name: str, tile: Tile, issues: range) -> Issued:
        rows, leads = self.rows[name], self.accumulators[name].leads
        levels = self.uncertainty.levels_of(name)
        rows = rows.iloc[slice(*rows["issued"].searchsorted([issues.start, issues.stop]))]
        rows = rows[rows["place"].isin(tile.stations) & rows["lead"].isin(leads)]
        events = [event.name for event in self.uncertainty.probable(name)]
        chances = [f"{kind}_{event}" for event in events for kind in ("p", "warn")]
        columns = ["forecast", *chances, *(f"q{level:g}" for level in levels)]
        values = np.full((len(issues), len(leads), len(tile.stations), len(columns)), np.nan, "f4")
        places = pd.Index(tile.stations).get_indexer(rows["place"])
        at = rows["issued"] - issues.start, rows["lead"] - leads[0], places
        values[at] = rows.reindex(columns=columns)
        return Issued(
            values[..., 0],
            values[..., 1 + len(chances) :] if levels else None,
            {chance: values[..., n] for n, chance in enumerate(chances, 1)},
        )


def _uncertainty(
    rows: pd.DataFrame, targets: list[str], derived: dict[str, Derived]
) -> Uncertainty:
    """The quantiles that all forecasts have, and the chances that all of a quantity's have."""
    plain = rows[~rows["variable"].isin(derived)]
    given = (plain if len(plain) else rows)[list(filter(QUANTILE.fullmatch, rows))].notna()
    quantiles, partial = list(given.columns[given.all()]), set(given.columns[given.any()])
    calibrations = {}
    for name in [*targets, *derived]:
        own, events = rows[rows["variable"] == name], []
        for found in filter(None, map(OF_EVENT.fullmatch, rows)):
            if found[1] == "p" and own[found[0]].notna().any():
                if event := _event(own, found[2]):
                    events.append(event)
                else:
                    partial.add(found[0])
        # Without quantiles, a chance is a classifier's.
        classified = events[0].value if events and len(quantiles) < 2 else None
        calibrations[name] = TargetCalibration(
            (None, None), events, classified, derived=derived.get(name)
        )
    if unscored := listing(sorted(partial - set(quantiles))):
        say(f"Only some of the forecasts have {unscored}, so these are not scored.")
    return Uncertainty(sorted(float(column[1:]) for column in quantiles), calibrations)


def _event(rows: pd.DataFrame, name: str) -> Event | None:
    """With each station's latest threshold. None unless all forecasts with one have a chance."""
    if (event := Event.named(name)).label:
        if (column := f"threshold_{name}") not in rows:
            return None
        limits = rows.sort_values("issued").groupby("station")[column].last().dropna()
        event = replace(event, by_station=limits.to_dict())
        rows = rows[rows["station"].isin(limits.index)]
    return event if rows[f"p_{name}"].notna().all() else None
