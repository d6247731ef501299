"""The top of a run's page: is it better than doing nothing, and on what terms."""

from typing import Any

from datamodules.common.errors import counted, listing
from datamodules.config import Split
from datamodules.splits import periods_of
from datamodules.store.clock import Clock
from wlstme.evaluation.results import span_text
from wlstme.report import terminal, wording
from wlstme.report.figures.score_figures import score_title
from wlstme.report.figures.scored import Scored
from wlstme.report.pages.page import Text, TextTable
from wlstme.report.wording import figure


def sentence(view: Scored) -> Text:
    """The MAE, and how it compares with the best naive forecast."""
    if view.metrics["mae"] is None:
        return Text(f"No value of {view.target} was observed, so there is no score.", "verdict")
    error = wording.amount(view.metrics["mae"], view.units)
    text = f"{view.model} forecasts {view.target} with a mean absolute error of {error}."
    text += f" {terminal.headline(view.results, view.target)}"
    if view.derived:
        text += (
            f" {view.target} is the {view.derived}; period 0 is partly measured at the issue time."
        )
    return Text(text, "verdict")


def caveats(view: Scored) -> Text | None:
    """What limits the scores' worth, such as observed weather in place of a forecast."""
    lines = terminal.caveats(view.results)
    return Text(" ".join(lines), "warning") if lines else None


def scores(view: Scored) -> TextTable:
    """The main scores of the model and the naive forecasts."""
    return TextTable(
        ["", *(score_title(view, score) for score in terminal.FORMS)],
        terminal.score_rows(view.results, view.target, terminal.FORMS),
        "Scores",
        f"Over {counted(view.metrics['count'], 'forecast')} whose target was observed. "
        "Persistence repeats the last observation, climatology is the station's mean for the month "
        f"and hour, and the constant is its median.{_further(view)}",
    )


def _further(view: Scored) -> str:
    found, text = view.metrics, ""
    if len(view.stations) > 1 and found["median_nse"] is not None:
        ours, theirs = (
            figure(found[f"median_{whose}nse"], ".3f") for whose in ("", "persistence_")
        )
        rival = f" (persistence {theirs})" * view.about["target_history"]
        text += f" The median station's NSE is {ours}{rival}."
    return " ".join([text, *terminal.within_tolerance(view.results, view.target)])


def terms(view: Scored) -> TextTable:
    """The data, the periods and the inputs."""
    schema, settings = view.record["schema"], view.record["resolved"]
    clock = Clock(**schema["clock"])
    periods = periods_of(Split.parse(settings["data"]["split"], "data.split"), clock)
    first, last = view.about["leads"][0], view.about["leads"][-1]
    leads = dict.fromkeys(wording.lead_text(lead, clock) for lead in (first, last))
    past = schema["targets"] * schema["target_history"] + schema["past"]
    rows = {
        "Data": f"{wording.file_name(view.about['store'])}: "
        f"{counted(len(view.stations), 'station')}, "
        f"steps of {clock}" + f", periods in UTC (local zone {clock.zone})" * bool(clock.zone),
        "Trained on": span_text(periods.training, clock),
        "Validated on": span_text(periods.validation, clock)
        + ", then refitted on both periods" * view.about["refitted"],
        "Scored on": view.about["period"],
        "Leads": " to ".join(leads),
        "Past inputs": listing(past, 30),
        "Future inputs": listing(schema["future"], 30),
        "Attributes": listing(schema["static"], 30),
        "Model": f"{view.about['model']}, seed {view.about['seed']}",
    }
    return TextTable([], [row for row in rows.items() if row[1]], "Data and settings", labels=2)


def shareable_settings(view: Scored) -> dict[str, Any]:
    """The settings that decide the results, with file names in place of locations."""
    resolved = view.record["resolved"]
    settings = {key: resolved[key] for key in ("data", "model", "seed", "warm_start", "evaluation")}
    settings["data"] = _without_locations(
        settings["data"], ("store", "test_store", "edges", "cache")
    )
    return _without_locations(settings, ("warm_start",))


def _without_locations(values: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {k: wording.file_name(v) if k in keys else v for k, v in values.items() if v is not None}
