"""Figures of a run's scores: where and when it errs, and how its training went."""

from itertools import product

import numpy as np
import pandas as pd

from datamodules.common.errors import UserError
from wlstme.evaluation import naive
from wlstme.report import wording
from wlstme.report.figures import charts, maps
from wlstme.report.figures.figure import Figure
from wlstme.report.figures.scored import SCORES, RunLike, Scored, scored

IN_UNITS = ("mae", "rmse", "bias")
FORMS = {"skill": ".1~%", "skill_naive": ".1~%"}
MOST_POINTS = 400
MOST_PERIODS = 62
"""Skill over time is shown by day, or else by week or month, whichever first makes so few."""


def score_title(view: Scored, score: str) -> str:
    """A score's name, with the target's units if it has them."""
    name, _ = SCORES[wording.one_of(score, SCORES, "score")]
    return wording.with_units(name, view.units * (score in IN_UNITS))


def lead_axis(view: Scored) -> tuple[pd.DataFrame, np.ndarray, str]:
    """The scores by lead, the leads as durations, and their axis title."""
    if view.derived:
        return (
            view.table("period"),
            view.table("period")["period"].to_numpy(),
            "Period (0 holds the issue time)",
        )
    size, unit = str(view.clock).split()
    return view.table("lead"), view.table("lead")["lead"].to_numpy() * int(size), f"Lead ({unit})"


def station_map(run: RunLike, score: str = "mae") -> Figure:
    """The stations, coloured by a score."""
    view = scored(run)
    title, table, basemap = score_title(view, score), view.table("station"), view.basemap
    name, meaning = SCORES[score]
    centred, form = score.startswith(("skill", "bias")), FORMS.get(score, charts.NUMBER)
    colour = maps.shades(
        "value", title, table[score], centred=centred, form=form, reverse=score not in IN_UNITS
    )
    tips = charts.tooltip({}, {"value": title}, form)
    value = {"calculate": f"datum.{score}", "as": "value"}
    dots = basemap.dots(view.station_rows, colour, tips, transform=[value])
    dots["mark"]["shape"] = {"expr": "datum.held_out ? 'diamond' : 'circle'"}
    caption = meaning + " Diamonds were held out of training." * bool(table["held_out"].any())
    caption += " Hollow marks have no score." * bool(table[score].isna().any())
    return basemap.figure(f"{name} of {view.target} by station", [dots], caption)


def _beside_references(view: Scored, table: pd.DataFrame, score: str) -> dict[str, pd.Series]:
    """The model's column of a score, and those of the best naive forecasts that have one."""
    names = sorted(view.fair, key=lambda name: view.metrics[f"{name}_mae"] or 0)
    others = [name for name in names if name != view.model][: len(charts.DASHES) - 1]
    theirs = {naive.LABELS[name]: f"{name}_{score}" for name in others}
    return {view.model: table[score]} | {n: table[c] for n, c in theirs.items() if c in table}


def error_by_lead(run: RunLike, score: str = "mae") -> Figure:
    """A score against the lead, beside the best naive forecasts."""
    view = scored(run)
    title, (table, leads, lead_title) = score_title(view, score), lead_axis(view)
    series = _beside_references(view, table, score)
    return Figure("Error by lead", charts.lines(leads, series, lead_title, title))


def error_by_season(run: RunLike, score: str = "mae") -> Figure:
    """A score in each season of the time forecast."""
    view = scored(run)
    title, table = score_title(view, score), view.table("season")
    table = table[table["count"] > 0]
    series = _beside_references(view, table, score)
    return Figure(
        "Error by season", charts.grouped_bars(list(table["season"]), series, "Season", title)
    )


def error_by_hour(run: RunLike, score: str = "mae") -> Figure:
    """A score at each local hour of the time forecast."""
    view = scored(run)
    title, table = score_title(view, score), view.table("hour")
    if table.empty:
        raise UserError(f"Steps of {view.clock} have no hours of the day.")
    series = _beside_references(view, table, score)
    chart = charts.lines(
        table["hour"],
        series,
        "Hour of issue" if view.derived else "Hour of the day forecast",
        title,
        ticks=range(0, 24, 3),
    )
    return Figure("Error by hour", chart)


def skill_by_period(view: Scored) -> Figure:
    """Skill against the verdict's naive forecast by day, week or month of issue, over all leads."""
    best = naive.best(view.metrics, view.fair)
    names, sums = ["forecast", best], 0
    for group, lead in product(view.groups(len(view.steps)), view.leads):
        cases = view.results.aligned(view.target, lead, group)
        errors = abs(cases[names] - cases["observed"]).where(cases["forecast"].notnull())
        sums += errors.astype(float).sum("station").to_dataarray().values.T
    issued = view.clock.local(view.steps[0] + view.issues)
    periods = next(
        (p for p in map(issued.to_period, "DW") if p.nunique() <= MOST_PERIODS),
        issued.to_period("M"),
    )
    table = pd.DataFrame(sums, columns=names).groupby(periods.start_time).sum()
    skill = {view.model: 100 * (1 - table["forecast"] / table[best].where(table[best] > 0))}
    chart = charts.lines(
        table.index, skill, "Issued from", "Skill (%)", under=[charts.rule("y", 0)]
    )
    caption = (
        f"The share of MAE removed from {naive.LABELS[best]}, the best naive forecast overall."
    )
    return Figure("Skill over time", chart, caption)


def curves(view: Scored) -> pd.DataFrame:
    """The recorded losses by step; empty for a model that records none."""
    if not view.run.history.is_file() or not view.run.history.stat().st_size:
        return pd.DataFrame()
    history = pd.read_csv(view.run.history, index_col="step").filter(
        regex="^(train|validation)/loss$"
    )
    groups = np.arange(len(history)) * MOST_POINTS // max(len(history), MOST_POINTS)
    history = history.reset_index().groupby(groups).mean().set_index("step")
    return history.dropna(how="all").rename(columns=lambda name: name.partition("/")[0])


def learning_curves(run: RunLike) -> Figure:
    """The training and validation loss against the step."""
    view = scored(run)
    if (history := curves(view)).empty:
        raise UserError(f"{view.model} recorded no losses in {view.run.history}.")
    chart = charts.lines(history.index, dict(history.items()), "Step", "Loss (scaled)", zero=False)
    caption = (
        "Compare trends, not levels: validation rising while training falls means overfitting."
    )
    if view.about["refitted"]:
        caption += (
            " After the last validation comes the refit, which goes back to the best weights and "
            "adds the validation period, so its loss may jump."
        )
    return Figure("Learning curves", chart, caption)
