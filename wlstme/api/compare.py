"""`compare`: rank runs on the forecasts that they have in common, with intervals and tests."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import xarray as xr

from datamodules.common.console import say
from datamodules.common.errors import UserError, listing, suggestion
from datamodules.common.files import write_text
from datamodules.splits import Period
from wlstme.evaluation import criteria
from wlstme.evaluation.comparison import Comparison, RankingTables
from wlstme.evaluation.pairing import Pairing, shared_targets
from wlstme.evaluation.results import Results, observed_future_warning, span_text
from wlstme.evaluation.run_groups import RunGroup, run_groups
from wlstme.report import typesetting

WRITERS = {".md": typesetting.markdown, ".csv": typesetting.csv, ".tex": typesetting.latex}

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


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

    `score` is mae, rmse, nse, crps, pinball, brier, or one event's, as in `above_75_brier`.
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
    kind, _ = criteria.parse(score)
    if where is not None and not _is_mask(where):
        raise UserError("`where` must be a boolean DataArray indexed by time, station or both.")
    models = run_groups(_listed(runs), labels)
    if against is not None and against not in (names := [model.label for model in models]):
        raise UserError(f"No model here is named '{against}'. {suggestion(against, names)}")
    replicates = [folds for model in models for folds in model.replicates]
    everything = [fold for folds in replicates for fold in folds]
    targets = shared_targets(everything)
    if kind == "brier":  # thresholds are often set for some targets only
        with_events = [
            n for n in targets if any(r.about["targets"][n]["events"] for r in everything)
        ]
        targets = with_events or targets
    chosen = [criteria.Criterion.of(score, name, everything) for name in targets]
    pairings = [Pairing(replicates, criterion, where, held_out) for criterion in chosen]
    tables = {p.target: RankingTables(p, models).all(against) for p in pairings}
    overall, by_season, by_lead, by_station, by_time = (
        pd.concat(dict(zip(tables, parts, strict=True)), names=["target"])
        .reset_index(level="target")
        .reset_index(drop=True)
        for parts in zip(*tables.values(), strict=True)
    )
    units = {name: everything[0].about["targets"][name]["units"] for name in tables}
    first = pairings[0]
    last = first.times[first.by_time[0].any(axis=1)][-1]
    period = span_text(Period.of((first.issues[0], last + 1)), first.clock)
    notes = _note(everything, chosen), _warning(models)
    result = Comparison(
        overall, by_season, by_lead, by_station, by_time, kind, units, period, *notes
    )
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
        from wlstme.report.pages.comparison_page import comparison_page

        comparison_page(result, file)
    say(f"Wrote {file}")


def _warning(models: Sequence[RunGroup]) -> str:
    if not (flattered := [model for model in models if model.observed_future]):
        return ""
    names = list(dict.fromkeys(name for model in flattered for name in model.observed_future))
    return f"{observed_future_warning(names)} This concerns {listing(m.label for m in flattered)}."


def _note(runs: Sequence[Results], chosen: Sequence[criteria.Criterion]) -> str:
    tested = [f"of equal {criteria.TITLES[chosen[0].score]}.", *(c.remark for c in chosen)]
    note = (
        "Brackets are 95% block-bootstrap intervals, and p is the two-sided Diebold-Mariano test "
        f"{' '.join(filter(None, dict.fromkeys(tested)))} Scores are means over seeds. Skill is the "
        "share of MAE removed from the best naive forecast that knew no more than the model."
    )
    if any(criterion.target in runs[0].derived for criterion in chosen):
        note += " A derived quantity's skill leaves out period 0, which is partly measured."
    if any(run.about["stride"] * run.about["every"] > 1 for run in runs):
        note += " Only the issue times that all runs scored and kept are used."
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
