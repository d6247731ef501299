"""The page of `compare`: a ranking with intervals, and where each model wins."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from datamodules.common.errors import counted, listing
from wlstme.evaluation import criteria, naive
from wlstme.evaluation.comparison import Comparison
from wlstme.report import typesetting, wording
from wlstme.report.figures import charts, maps
from wlstme.report.figures.figure import PALETTE, Figure, Spec
from wlstme.report.pages.page import MOST_TABS, Block, Choice, Section, Text, TextTable, write_page
from wlstme.report.terminal import compared
from wlstme.report.wording import figure

SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down"]


def _only(result: Comparison, target: str | None) -> tuple[Comparison, str]:
    """The comparison of one target, by default the first, and its score's axis title."""
    target = wording.one_of(target, result.units, "target")
    tables = {
        name: table[table["target"] == target]
        for name, table in vars(result).items()
        if isinstance(table, pd.DataFrame)
    }
    units = wording.unit_text(result.units[target])
    name = criteria.TITLES[result.score]
    title = wording.with_units(name, units * (result.score not in criteria.WITHOUT_UNITS))
    return replace(result, **tables, units={target: units}), title


def _colours(result: Comparison, models: Iterable[str]) -> list[str]:
    """The models' colours, which are the same in every figure and for every target."""
    known = list(result.overall["model"].unique())
    return [PALETTE[known.index(model) % len(PALETTE)] for model in models]


def _intervals(table: pd.DataFrame, column: str, title: str) -> dict:
    value, low, high = (table[column + end] for end in ("", "_low", "_high"))
    return charts.intervals(list(table["model"]), value, low, high, title, bars=False)


def ranking(result: Comparison, target: str | None = None) -> Figure:
    """Each model's score with its 95% interval, the best first."""
    own, title = _only(result, target)
    better = "Lower" if criteria.sign(own.score) > 0 else "Higher"
    caption = (
        f"{better} is better. Hard days widen all intervals alike, so judge by the differences."
    )
    return Figure("Ranking", _intervals(own.overall, own.score, title), caption)


def differences(result: Comparison, target: str | None = None) -> Figure:
    """Each model's paired difference from the reference model, with its 95% interval."""
    own, title = _only(result, target)
    chart = _intervals(own.overall, "difference", f"Difference in {title}")
    caption = "Where an interval crosses the dotted line, the data do not tell the two apart."
    chart = {"height": chart.pop("height"), "layer": [charts.rule("x", 0), chart]}
    return Figure(f"Difference from {own.overall['against'].iloc[0]}", chart, caption)


def _wide(own: Comparison, by: str, score: str | None = None) -> pd.DataFrame:
    """A column of scores for each model, in the order of their ranks."""
    table = getattr(own, f"by_{by}")
    wide = table.pivot(index=by, columns="model", values=score or own.score)
    return wide.reindex(index=table[by].unique(), columns=own.overall["model"])


def _lines(result: Comparison, table: pd.DataFrame, x: str, y: str, **more: Any) -> Spec:
    """A line for each of the best models, in its own colour."""
    best = table.iloc[:, : len(PALETTE)]
    return charts.lines(
        best.index, dict(best.items()), x, y, palette=_colours(result, best), **more
    )


def comparison_by_lead(result: Comparison, target: str | None = None) -> Figure:
    """The best models' scores against the lead."""
    own, title = _only(result, target)
    chart = _lines(result, _wide(own, "lead"), "Lead (time steps)", title)
    left_out = len(own.overall) > len(PALETTE)
    return Figure("Error by lead", chart, f"The best {len(PALETTE)} models." * left_out)


def skill_over_time(result: Comparison, target: str | None = None) -> Figure:
    """The best models' skill in each fold of a backtest, or else in equal parts of the period."""
    table = 100 * _wide(_only(result, target)[0], "time", "skill_naive")
    chart = _lines(result, table, "Start of the period", "Skill (%)", under=[charts.rule("y", 0)])
    caption = "The share of MAE removed from the best naive forecast overall."
    return Figure("Skill over time", chart, caption)


def _basemap(own: Comparison) -> maps.Basemap:
    places = own.by_station.drop_duplicates("station")
    return maps.Basemap(places["station"], places["lat"], places["lon"])


def winner_map(result: Comparison, target: str | None = None) -> Figure:
    """The stations, marked by the model that scores best at each."""
    own, title = _only(result, target)
    basemap, scores, sign = _basemap(own), _wide(own, "station"), criteria.sign(own.score)
    signed, models = sign * scores, list(scores.columns)
    best = signed.fillna(float("inf")).idxmin(axis=1).where(signed.notna().any(axis=1))
    colour = charts.colours(models, _colours(result, models))
    rows = basemap.rows(series=best, score=sign * signed.min(axis=1))
    dots = basemap.dots(rows, colour, charts.tooltip({"series": "Best"}, {"score": title}))
    dots["encoding"]["shape"] = colour | {"scale": {"domain": models, "range": SHAPES}}
    caption = (
        f"The model with the best {criteria.TITLES[own.score]} at each station, however narrowly."
    )
    return basemap.figure("Where each model wins", [dots], caption)


def _stations(result: Comparison, target: str) -> list[Block]:
    """The maps, if there are coordinates, and each model's score at each station."""
    own, title = _only(result, target)
    scores, against, figures = _wide(own, "station"), own.overall["against"].iloc[0], {}
    rows = [[station, *map(figure, row)] for station, row in scores.iterrows()]
    table = TextTable(["Station", *scores.columns], rows, f"{title} by station", wide=True)
    if len(own.overall) < 2 or not (basemap := _basemap(own)):
        return [table]
    for model in scores.columns.drop(against)[: len(PALETTE)]:
        excess = criteria.sign(own.score) * (scores[model] - scores[against])
        ours, theirs = _colours(result, [model, against])
        reach = float(np.nan_to_num(excess.abs().quantile(0.95))) or 1
        shades: Spec = {
            "domain": [-reach, 0, reach],
            "range": [ours, "white", theirs],
            "interpolate": "lab",
        }
        label = f"{title}: how much worse"
        colour = maps.shades("difference", label, excess, form=",.3~r", **shades)
        tips = charts.tooltip({}, {"difference": label})
        dots = basemap.dots(basemap.rows(difference=excess), colour, tips)
        caption = f"Under 0, {model} is better; over 0, {against} is. Each keeps its colour."
        figures[model] = basemap.figure(f"{model} against {against}", [dots], caption)
    return [winner_map(result, target), Choice("Model", figures), table]


def _verdict(own: Comparison) -> Text:
    ((target, units),) = own.units.items()
    first, *rest = (row for _, row in own.overall.iterrows())
    score = wording.amount(first[own.score], units * (own.score not in criteria.WITHOUT_UNITS))
    text = (
        f"{first['model']} ranks first for {target} by {criteria.TITLES[own.score]}, with {score}."
    )
    if pd.notna(skill := first["skill_naive"]):
        text += (
            f" Its MAE is {compared(1 - skill, 1)} the best naive forecast, "
            f"{naive.LABELS[first['naive']]}."
        )
    if rest and first["model"] == first["against"]:
        unsure = [row["model"] for row in rest if not row["p_holm"] < 0.05]
        text += (
            f" Its advantage over {listing(unsure, 4)} could be chance."
            if unsure
            else f" Its advantage over {rest[0]['model'] if len(rest) == 1 else 'each other model'} "
            "is significant at the 5% level"
            + (", allowing for the number of tests." if len(rest) > 1 else ".")
        )
    return Text(text, "verdict")


def _sections(result: Comparison, target: str) -> list[Section]:
    own, _ = _only(result, target)
    overall, *seasons = (
        TextTable(s.header, s.rows, s.title, wide=True) for s in typesetting.sheets(own)
    )
    paired = differences(own) if len(own.overall) > 1 else None
    leads = comparison_by_lead(result, target) if own.by_lead["lead"].nunique() > 1 else None
    times = skill_over_time(result, target) if own.by_time["time"].nunique() > 1 else None
    warning = Text(own.warning, "warning") if own.warning else None
    return [
        Section(
            "", [_verdict(own), warning, replace(overall, caption=own.note), ranking(own), paired]
        ),
        Section("When", [times, leads, *seasons]),
        Section("Where", _stations(result, target)),
    ]


def comparison_page(result: Comparison, out: str | os.PathLike[str]) -> Path:
    """Write the page of a comparison."""
    models = counted(result.overall["model"].nunique(), "model")
    tabs = {target: _sections(result, target) for target in list(result.units)[:MOST_TABS]}
    subtitle = f"On the forecasts that they have in common, {result.period}."
    return write_page(out, f"{models} compared on {listing(result.units, 4)}", subtitle, tabs)
