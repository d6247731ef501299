"""A run's page, `RUN/report.html`, and the figures that stand for the run elsewhere."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from datamodules.common.console import say
from datamodules.common.errors import listing
from datamodules.common.settings import as_yaml
from datamodules.store.clock import time_texts
from wlstme.report import terminal, wording
from wlstme.report.figures import case_figures as cases
from wlstme.report.figures import learned_figures as learned
from wlstme.report.figures import score_figures as scores
from wlstme.report.figures import uncertainty_figures as uncertain
from wlstme.report.figures.figure import Figure
from wlstme.report.figures.scored import SCORES, Scored
from wlstme.report.figures.series import Series
from wlstme.report.pages import verdict
from wlstme.report.pages.page import (
    MOST_TABS,
    Block,
    Choice,
    Link,
    Section,
    Text,
    TextTable,
    write_page,
)
from wlstme.report.wording import figure


def write_run_page(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    top: Callable[[Scored], Sequence[Block | None]] = lambda _: (),
) -> Path:
    """Write the page of a run or a folder of results, and return its path.

    `top` gives further blocks to put under each target's scores.
    """
    first, *_ = views = _views(run)
    targets = list(first.results.metrics)
    own = first.results.folder.resolve() == first.run.test.resolve()
    subtitle = f"Run {first.run.folder.name}, scored" if first.record else "Scored"
    subtitle += f" on {first.about['period']}."
    if len(targets) > MOST_TABS:
        subtitle += f" Scores of {listing(targets[MOST_TABS:])} are in metrics.json."
    return write_page(
        out or (first.run.report if own else first.results.folder / first.run.report.name),
        f"{listing(targets, 4)} forecast by {first.model}",
        subtitle,
        {view.target: _sections(view, len(views), top(view)) for view in views},
    )


def try_report(run: str | os.PathLike[str], results: str | os.PathLike[str] | None = None) -> None:
    """Write the page and say where. A failure is only reported, since the results are safe."""
    try:
        say(f"The report is {write_run_page(results or run)}")
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in the chart library is no `Exception`
        say(
            f"The run and its scores are complete, but the report failed ({type(error).__name__}: "
            f"{error}). `wlstme evaluate {run}` tries again."
        )


def _views(run: str | os.PathLike[str]) -> list[Scored]:
    first = Scored(run)
    return [first, *(Scored(run, target) for target in list(first.results.metrics)[1:MOST_TABS])]


def _sections(view: Scored, tabs: int, more: Sequence[Block | None]) -> list[Section]:
    series, worst = cases.page_series(view, tabs), cases.LeadSample.of(view, view.leads[-1])
    top = [verdict.sentence(view), verdict.caveats(view), verdict.scores(view), *more]
    if view.about.get("verified") and view.fair and view.metrics["count"]:
        top.append(scores.skill_by_period(view))
    if view.record:
        settings = Text(as_yaml(verdict.shareable_settings(view)), "code", folded="All settings")
        top += [verdict.terms(view), settings]
    sureness = map(Text, terminal.uncertainty(view.results, view.target))
    return [
        Section("", top),
        Section("Where it works", [_map(view), series, _stations(view)]),
        Section(
            "When it fails",
            [
                *map(Text, terminal.extremes(view.results, view.target)),
                *_errors(view).values(),
                cases.scatter(view, worst),
                _episodes(view, worst, series),
            ],
        ),
        Section("How sure it is", [*sureness, *_uncertainty(view).values()]),
        Section("What it learned", [*_learned(view).values(), _weight_maps(view)]),
    ]


def _map(view: Scored) -> Choice | None:
    if not view.basemap:
        return None
    known = [s for s in SCORES if s == "mae" or view.table("station")[s].notna().any()]
    return Choice("Score", {SCORES[s][0]: scores.station_map(view, s) for s in known})


def _stations(view: Scored) -> TextTable | None:
    """Every station's scores, the least skill first."""
    if len(view.stations) == 1:
        return None
    table = view.table("station").sort_values("skill_naive")
    shown = {"skill_naive": ".1%"} | terminal.FORMS
    rows = [
        [station, *map(figure, values, shown.values())]
        for station, *values in table[["station", *shown]].itertuples(index=False)
    ]
    return TextTable(
        ["Station", *(scores.score_title(view, score) for score in shown)],
        rows,
        "Scores by station",
        "Skill is the share of MAE removed from the station's best naive forecast.",
        links=[Link(position) for position in table.index],
        wide=True,
    )


def _those(view: Scored, wanted: dict[Callable[[Scored], Figure], object]) -> dict[str, Figure]:
    """The figures whose condition holds, by the names of their functions."""
    return {draw.__name__: draw(view) for draw, condition in wanted.items() if condition}


def _errors(view: Scored) -> dict[str, Figure]:
    seasons, hours = ((view.table(by)["count"] > 0).sum() for by in ("season", "hour"))
    return _those(
        view,
        {
            scores.error_by_lead: len(view.leads) > 1,
            scores.error_by_season: seasons > 1,
            scores.error_by_hour: hours > 1,
        },
    )


def _uncertainty(view: Scored) -> dict[str, Figure]:
    ranges = any(name.startswith("coverage_") for name in view.metrics)
    figures = _those(
        view,
        {
            uncertain.coverage_by_lead: ranges and len(view.leads) > 1,
            uncertain.quantile_reliability: view.levels,
        },
    )
    for event in view.events:
        figures[f"confusion_matrix_{event}"] = uncertain.confusion_matrix(view, event)
        if (view.table("reliability")["event"] == event).any():
            figures[f"event_reliability_{event}"] = uncertain.event_reliability(view, event)
    return figures


def _learned(view: Scored) -> dict[str, Figure]:
    if view.derived:
        return {}
    return _those(
        view,
        {
            scores.learning_curves: len(scores.curves(view)) > 1,
            learned.input_importance: view.explanation.get("importance"),
            learned.weights_by_wind: view.explanation.get("weights_by_angle"),
            learned.weights_by_distance: view.explanation.get("weights_by_distance"),
        },
    )


def _weight_maps(view: Scored) -> Choice | None:
    wanted = view.explanation.get("links") and not view.derived
    return Choice("Wind", learned.weight_maps(view)) if wanted else None


def _episodes(view: Scored, worst: cases.LeadSample, series: Series) -> TextTable | None:
    if worst.episodes.empty or view.derived:
        return None
    stations, rows = worst.episodes["station"].tolist(), worst.episodes["row"].to_numpy()
    ends = np.minimum(rows + worst.length, len(view.steps)) - 1
    times, lasts = (
        time_texts(view.clock.local(view.steps[at]).to_numpy(), view.clock) for at in (rows, ends)
    )
    means = worst.episodes[["observed", "forecast", "mae"]].to_numpy()
    held = rows >= len(view.steps) - len(series.times)
    return TextTable(
        ["Station", "From", "Observed", "Forecast", "MAE"],
        [
            [view.stations[station], time, *map(figure, values)]
            for station, time, values in zip(stations, times, means, strict=True)
        ],
        f"The worst episodes, {wording.lead_text(worst.lead, view.clock)} ahead",
        f"Means of {view.quantity} over {wording.lead_text(worst.length, view.clock)}, at the station "
        "that erred most then.",
        labels=2,
        links=[
            link if kept else None
            for kept, link in zip(held, map(Link, stations, times, lasts), strict=True)
        ],
    )


def main_figures(run: str | os.PathLike[str]) -> dict[str, Figure]:
    """The page's figures of scores and of what was learned, by name. None holds observations."""
    figures: dict[str, Figure] = {}
    for view in (views := _views(run)):
        own = _those(view, {scores.station_map: view.basemap})
        own |= _errors(view) | _uncertainty(view) | _learned(view)
        prefix = f"{view.target}/" * (len(views) > 1)
        figures |= {prefix + name: drawn for name, drawn in own.items()}
    return figures
