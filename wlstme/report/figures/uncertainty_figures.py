"""Figures that show whether a run's ranges and probabilities can be believed."""

import numpy as np

from datamodules.common.errors import UserError, listing
from wlstme.evaluation.events import Event
from wlstme.report import wording
from wlstme.report.figures import charts
from wlstme.report.figures.figure import BLUE, Figure, FigureData
from wlstme.report.figures.score_figures import lead_axis
from wlstme.report.figures.scored import RunLike, Scored, scored
from wlstme.report.wording import figure


def _percentages(view: Scored, prefix: str) -> dict[str, float]:
    """The scores that start with `prefix`, by the rest of their names."""
    found = {k.removeprefix(prefix): v for k, v in view.metrics.items() if k.startswith(prefix)}
    if not found:
        raise UserError(f"This run of {view.model} predicts no ranges. Set model.quantiles.")
    return {name: 100 * (np.nan if share is None else share) for name, share in found.items()}


def coverage_by_lead(run: RunLike) -> Figure:
    """The share of observations within each central range, against the lead."""
    view = scored(run)
    ranges, (table, leads, lead_title) = _percentages(view, "coverage_"), lead_axis(view)
    series = {f"{name}% range": 100 * table[f"coverage_{name}"] for name in ranges}
    aims = [charts.rule("y", float(name)) for name in ranges]
    chart = charts.lines(leads, series, lead_title, "Observations inside (%)", under=aims)
    return Figure("Coverage by lead", chart, "Under its dotted line, a range is too narrow.")


def quantile_reliability(run: RunLike) -> Figure:
    """The share of observations at or under each quantile, against its level."""
    view = scored(run)
    shares = _percentages(view, "under_q")
    chart = charts.lines(
        [100 * float(level) for level in shares],
        {view.model: list(shares.values())},
        "Quantile (%)",
        "Observations at or under it (%)",
        under=[charts.diagonal(0, 100)],
    )
    return Figure("Reliability of the quantiles", chart, "On the dotted line, a quantile is right.")


def event_text(view: Scored, event: str) -> str:
    """An event such as `above_75` in words."""
    named = Event.named(event)
    return f"{view.target} {named.text} {view.units * (not named.label)}".strip()


def _event(view: Scored, event: str | None) -> str:
    if not view.events or event not in (None, *view.events):
        known = listing(view.events) or "none; set evaluation.above or evaluation.below"
        raise UserError(f"The events scored for {view.target} are: {known}.")
    return event or view.events[0]


def event_reliability(run: RunLike, event: str | None = None) -> Figure:
    """How often an event such as `above_75` happened, against the probability given to it."""
    view = scored(run)
    event, table = _event(view, event), view.table("reliability")
    table = table[(table["event"] == event) & (table["count"] > 0)]
    rows = FigureData(
        x=100 * table["probability"], y=100 * table["frequency"], forecasts=table["count"]
    )
    place = {
        "x": charts.number("x", "Forecast probability (%)"),
        "y": charts.number("y", "Happened (%)"),
    }
    size = charts.number("forecasts", None, scale={"type": "sqrt", "range": [15, 400]}, legend=None)
    dots = place | {
        "size": size,
        "tooltip": charts.tooltip({}, {"x": place["x"]["title"], "y": place["y"]["title"]})
        + charts.tooltip({}, {"forecasts": "Forecasts"}, ",d"),
    }
    layers = [
        charts.diagonal(0, 100),
        {"data": rows, "mark": {"type": "line", "color": BLUE}, "encoding": place},
        {"data": rows, "mark": {"type": "circle", "color": BLUE, "opacity": 1}, "encoding": dots},
    ]
    caption = "On the dotted line, a probability is right. Larger dots hold more forecasts."
    title = f"Reliability of the chance of {event_text(view, event)}"
    return Figure(title, {"height": charts.HEIGHT, "layer": layers}, caption)


def confusion_matrix(run: RunLike, event: str | None = None) -> Figure:
    """Warnings of an event such as `above_75` against what happened."""
    view = scored(run)
    event = _event(view, event)
    names = ["hits", "misses", "false_alarms", "correct_negatives"]
    counts = np.array([view.metrics[f"{event}_{name}"] for name in names]).reshape(2, 2)
    shares = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).ravel()
    words = ["hit", "miss", "false alarm", "correct negative"]
    labels = [
        f"{word.capitalize()}|{count:,}|{share:.1%} of the row"
        for word, count, share in zip(words, counts.ravel(), shares, strict=True)
    ]
    ink = {"expr": "datum.share > 0.55 ? 'white' : 'black'"}
    shade = charts.number("share", None, scale={"scheme": "blues", "domain": [0, 1]}, legend=None)
    chart = {
        "height": charts.HEIGHT,
        "data": FigureData(
            warned=["yes", "no"] * 2,
            happened=["yes", "yes", "no", "no"],
            share=shares,
            label=labels,
            outcome=words,
            count=counts.ravel(),
        ),
        "encoding": {
            "x": charts.category("warned", "Warned"),
            "y": charts.category("happened", "Happened"),
            "tooltip": charts.tooltip({"outcome": "Outcome"}, {"count": "Forecasts"}, ",d"),
        },
        "layer": [
            {"mark": {"type": "rect", "stroke": "white"}, "encoding": {"color": shade}},
            {
                "mark": {"type": "text", "lineBreak": "|", "dy": -14, "fontSize": 13, "color": ink},
                "encoding": {"text": {"field": "label"}},
            },
        ],
    }
    rates = [
        view.metrics[f"{event}_persistence_true_{side}_rate"] for side in ("positive", "negative")
    ]
    caption = "Persistence has {} hits and {} correct negatives, as shares of their rows.".format(
        *(wording.percent(rate) for rate in rates)
    )
    if f"{event}_csi" in view.metrics:
        ours, theirs = (
            figure(view.metrics[f"{event}_{of}csi"], ".2f") for of in ("", "persistence_")
        )
        caption += f" The critical success index is {ours} (persistence {theirs})."
    rule = f"A warning is a chance of at least {100 * view.warn_at(event):.3g}%. "
    if not (view.table("reliability")["event"] == event).any():
        rule = "A warning is a forecast beyond the threshold. "
    return Figure(f"Warnings of {event_text(view, event)}", chart, rule + caption)
