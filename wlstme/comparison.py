"""`compare`: rank runs on the forecasts that they have in common, with intervals and tests."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from datamodules.errors import UserError, listing, suggestion
from datamodules.files import write_text
from datamodules.splits import Period
from wlstme.evaluation import typesetting
from wlstme.evaluation.entrants import Entrant, entrants
from wlstme.evaluation.pairing import Pairing, shared_targets
from wlstme.evaluation.results import Results, span_text
from wlstme.evaluation.significance import Estimate, Losses, estimate, holm
from wlstme.evaluation.summary import SKILL
from wlstme.evaluation.tally import SEASONS, season_of

SCORES = ("mae", "rmse")
WRITERS = {".md": typesetting.markdown, ".csv": typesetting.csv, ".tex": typesetting.latex}
MOST_STRETCHES = 2_000

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class Comparison:
    """Tables with a row for each target and model, and for each season, lead or station."""

    overall: pd.DataFrame
    by_season: pd.DataFrame
    by_lead: pd.DataFrame
    by_station: pd.DataFrame
    score: str
    """What `rank`, `difference`, `p_value`, `best` and `wins` are about."""
    units: dict[str, str]
    period: str
    note: str


def compare(
    runs: Paths,
    out: Paths | None = None,
    score: str = "mae",
    against: str | None = None,
    labels: Sequence[str] | None = None,
    where: xr.DataArray | None = None,
    held_out: bool = False,
) -> Comparison:
    """Compare runs, or folders that `evaluate` wrote, and write `.md`, `.csv`, `.tex` or `.html`.

    Differences are taken from the model named by `against`, by default the best. Runs with the
    same settings, or the same of `labels`, are seeds or folds of one model. `where` (true or
    false on target `time` and `station`) and `held_out` narrow the forecasts that count.
    """
    files = [Path(file) for file in _listed(out)]
    for file in files:
        if file.is_dir():
            raise UserError(f"{file} is a folder. Give the runs as one list, and `out` a file.")
        if file.suffix.lower() not in (*WRITERS, ".html"):
            raise UserError(f"{file} must end in {listing(WRITERS)} or .html.")
    if (score := score.lower()) not in SCORES:
        raise UserError(f"Runs are ranked by {' or '.join(SCORES)}, not '{score}'.")
    if where is not None and not _is_mask(where):
        raise UserError("`where` must be a boolean DataArray indexed by time, station or both.")
    models = entrants(_listed(runs), labels)
    if against is not None and against not in (names := [model.label for model in models]):
        raise UserError(f"No model here is named '{against}'. {suggestion(against, names)}")
    replicates = [folds for model in models for folds in model.replicates]
    everything = [fold for folds in replicates for fold in folds]
    pairings = [Pairing(replicates, name, where, held_out) for name in shared_targets(everything)]
    tables = {p.target: _Tables(p, models, score).all(against) for p in pairings}
    overall, by_season, by_lead, by_station = (
        pd.concat(dict(zip(tables, parts, strict=True)), names=["target"])
        .reset_index(level="target")
        .reset_index(drop=True)
        for parts in zip(*tables.values(), strict=True)
    )
    units = {name: everything[0].about["targets"][name]["units"] for name in tables}
    first = pairings[0]
    last = first.times[first.by_time[0].any(axis=1)][-1]
    period = span_text(Period.of((first.issues[0], last + 1)), first.clock)
    note = _note(everything, score)
    result = Comparison(overall, by_season, by_lead, by_station, score, units, period, note)
    for file in files:
        _write(result, file)
    return result


def _listed(paths: Paths | None) -> list[str | os.PathLike[str]]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths or [])


def _is_mask(where: object) -> bool:
    if not isinstance(where, xr.DataArray):
        return False
    return where.dtype == bool and set(where.dims) <= {"time", "station"} & set(where.indexes)


def _write(result: Comparison, file: Path) -> None:
    if writer := WRITERS.get(file.suffix.lower()):
        write_text(file, writer(result))
    else:
        from wlstme.report.comparison_page import comparison_page

        comparison_page(result, file)


def _note(runs: Sequence[Results], score: str) -> str:
    note = (
        "Brackets are 95% block-bootstrap intervals, and p is the two-sided Diebold-Mariano test "
        f"of equal {score.upper()}. Scores are means over seeds. {SKILL}"
    )
    if any(run.about["stride"] > 1 for run in runs):
        note += " Only the issue times that the runs kept are used."
    settings = [run.about["recipe"]["resolved"] for run in runs]
    if len({str(each["data.hold_out"]) for each in settings}) > 1:
        note += " The runs held out different stations, so they did not all see the same inputs."
    if len({each["data.split.scheme"] == "blocked" for each in settings}) > 1:
        note += " Only the runs with a blocked split could learn from later times than they score."
    if len({results.about["refitted"] for results in runs}) > 1:
        note += (
            " Only some runs were refitted on the validation period; model.refit=0 turns that off."
        )
    return note


class _Tables:
    """One target's tables from its sums."""

    def __init__(self, pairing: Pairing, models: list[Entrant], score: str) -> None:
        self.pairing, self.score, self.terms = pairing, score, {}
        first, count = 2, len(pairing.replicates)
        for model in models:
            rows = first + np.arange(len(model.replicates))
            self.terms[model.label] = {"mae": rows, "rmse": rows + count}
            first += len(rows)

    def all(self, against: str | None) -> tuple[pd.DataFrame, ...]:
        """The tables overall, and by season, lead and station."""
        pairing = self.pairing
        overall = self._ranking(pairing.by_time.sum(axis=2), against)
        seasons = season_of(pairing.clock, pairing.times, np.array([1, -1]))
        by_season = {
            name: self._ranking(sums, overall["against"].iloc[0])
            for position, name in enumerate(SEASONS)
            if (sums := (pairing.by_time * (seasons == position)).sum(axis=2))[0].any()
        }
        places = {name: pairing.stations[name].values for name in ("lat", "lon")}
        by_station = self._plain(pairing.by_station, {"station": pairing.ids} | places)
        lowest = by_station.groupby("station")[self.score].transform("min")
        by_station["best"] = by_station[self.score] == lowest
        overall["wins"] = overall["model"].map(by_station.groupby("model")["best"].sum())
        return (
            overall,
            pd.concat(by_season, names=["season"]).reset_index(level="season"),
            self._plain(pairing.by_lead, {"lead": pairing.leads}),
            by_station,
        )

    def _plain(self, sums: np.ndarray, keys: dict[str, Any]) -> pd.DataFrame:
        counts = np.where(sums[0] > 0, sums[0], np.nan)
        table = pd.concat(
            pd.DataFrame(keys).assign(
                model=label,
                count=sums[0].astype(int),
                mae=(sums[terms["mae"]] / counts).mean(axis=0),
                rmse=np.sqrt(sums[terms["rmse"]] / counts).mean(axis=0),
            )
            for label, terms in self.terms.items()
        )
        return table[table["count"] > 0].reset_index(drop=True)

    def _stretches(self, sums: np.ndarray) -> np.ndarray:
        """Sums over stretches of a day, or of the horizon if that is longer. Empty ones go."""
        pairing, used = self.pairing, sums[0] > 0
        length = max(pairing.clock.per_day, pairing.leads.max(), used.sum() // MOST_STRETCHES)
        stretch = pairing.times[used] // length
        return np.add.reduceat(sums[:, used], np.unique(stretch, return_index=True)[1], axis=1)

    def _ranking(self, by_time: np.ndarray, against: str | None) -> pd.DataFrame:
        sums = self._stretches(by_time)
        losses = {
            label: {name: Losses(sums[terms[name]], sums[0], name == "rmse") for name in SCORES}
            for label, terms in self.terms.items()
        }
        order = sorted(losses, key=lambda label: losses[label][self.score].scores().mean())
        against, persistence, rows = against or order[0], sums[1].sum() / sums[0].sum(), []
        for rank, label in enumerate(order, 1):
            own, seeds = losses[label], len(self.terms[label]["mae"])
            row = {"model": label, "rank": rank, "seeds": seeds, "count": int(sums[0].sum())}
            for name in SCORES:
                row |= _columns(name, found := estimate(own[name]))
                row[f"{name}_seed_std"] = pd.Series(own[name].scores()).std()
            row["skill"] = 1 - own["mae"].scores().mean() / persistence if persistence else np.nan
            found = Estimate(0.0, np.nan, np.nan, np.nan)
            if label != against:
                found = estimate(own[self.score], losses[against][self.score])
            row |= {"against": against, **_columns("difference", found), "p_value": found.p_value}
            rows.append(row)
        table = pd.DataFrame(rows)
        return table.assign(p_holm=holm(table["p_value"].to_numpy()))


def _columns(name: str, found: Estimate) -> dict[str, float]:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
