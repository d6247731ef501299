"""A run's scores as a table and in sentences, for the terminal and for its page."""

import math
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from datamodules.common.console import console
from datamodules.common.errors import counted, listing
from wlstme.evaluation import naive
from wlstme.evaluation.events import Event
from wlstme.evaluation.results import Results, observed_future_warning
from wlstme.report.wording import amount, figure, percent, unit_text

LEVEL_WITHIN = 0.005
"""Errors that differ by less than this share count as the same."""
FORMS = {"mae": "#.4g", "rmse": "#.4g", "bias": "+.3g", "correlation": ".3f", "nse": ".3f"}


def plain_table(header: list[str], rows: list[list[str]], labels: int = 1) -> Table:
    """A table for the terminal: `labels` columns of text, then numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for position, name in enumerate(header):
        side: Any = "left" if position < labels else "right"
        table.add_column(Text(name), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def headline(results: Results, target: str) -> str:
    """How the model compares with the best naive forecast that knew no more, by MAE and RMSE.

    A derived quantity is judged in period 1, as only the model gets the measured hours of period 0.
    """
    found, parts, within = results.metrics[target], [], ""
    if target in results.derived:
        rows = results.table("period").query("target == @target and period == 1 and count > 0")
        found, within = rows.iloc[0].to_dict() if len(rows) else {"mae": None}, " for period 1"
    if found["mae"] is None or not (fair := results.fair_of(target)):
        return ""
    for score in ("mae", "rmse"):
        best = naive.best(found, fair, score)
        parts.append(f"{compared(found[score], found[f'{best}_{score}'])} {naive.LABELS[best]}")
    blind = "" if results.about["target_history"] else " that does not read the target"
    return f"Against the best naive forecast{blind}{within}, the MAE is {' and the RMSE '.join(parts)}."


def compared(ours: float, theirs: float) -> str:
    """How one error stands to another, as in `20% better than`."""
    if abs(ours - theirs) <= LEVEL_WITHIN * theirs:
        return "level with"
    if not theirs:
        return "worse than"
    return f"{abs(ours / theirs - 1):.0%} {'better' if ours < theirs else 'worse'} than"


def score_rows(results: Results, target: str, forms: dict[str, str]) -> list[list[str]]:
    """A label and these scores for the model, then for each naive forecast, the best first."""
    found, model = results.metrics[target], results.about["model"].rpartition(".")[2]
    rows = {f"from {model}" if target in results.derived else model: found}
    if "held_out" in found:
        rows |= {
            f"…\N{NO-BREAK SPACE}{part.replace('_', ' ')}": found[part]
            for part in ("monitored", "held_out")
        }
    names = [
        name for name in results.references_of(target) if name != model or target in results.derived
    ]
    for name in sorted(names, key=lambda n: (n not in results.fair, found[f"{n}_mae"] or 0)):
        label = naive.LABELS[name] + "*" * (name not in results.fair)
        rows[label] = {key: found[f"{name}_{key}"] for key in forms if f"{name}_{key}" in found}
    return [
        [label, *(figure(row[key], form) if key in row else "" for key, form in forms.items())]
        for label, row in rows.items()
    ]


def caveats(results: Results) -> list[str]:
    """What a reader must know to judge the scores."""
    about, lines = results.about, []
    if about["observed_future"]:
        lines.append(observed_future_warning(about["observed_future"]))
    if not about["target_history"]:
        lines.append("* reads the target, which the model does not.")
    if (every := about["every"]) > 1:
        day = results.clock.per_day
        hours = f", at {day // math.gcd(every, day)} of the day's {day} steps" * (
            math.gcd(every, day) > 1
        )
        lines.append(f"Only issue times {every} steps apart are scored{hours}.")
    if mask := about.get("mask"):
        lines.append(f"Observations of {listing(f'{value:g}' for value in mask)} are not scored.")
    return lines


def print_scores(results: Results) -> None:
    """Print each target's main scores beside those of the naive forecasts."""
    out, about = console(stderr=False), results.about
    for target, found in results.metrics.items():
        units = about["targets"][target]["units"]
        title = f"{target} in {units}" if units else target
        title += f" ({results.derived[target]})" if target in results.derived else ""
        out.print(f"\n{title}: {found['count']:,} forecasts, {about['period']}", soft_wrap=True)
        rows = score_rows(results, target, FORMS | {"wape": ".1%"})
        out.print(plain_table(["", "MAE", "RMSE", "bias", "r", "NSE", "WAPE"], rows))
        for line in [
            headline(results, target),
            *_periods(results, target),
            *within_tolerance(results, target),
            *uncertainty(results, target),
            *extremes(results, target),
        ]:
            out.print(line, soft_wrap=True)
    for line in ["", *caveats(results), f"Results are in {results.folder}"]:
        out.print(line, soft_wrap=True)


def _periods(results: Results, target: str) -> list[str]:
    """A derived quantity's periods apart, as the first is partly measured."""
    if target not in results.derived:
        return []
    table, horizon = results.table("period"), results.about["leads"][-1]
    lines = [
        f"Period {row.period}: MAE {figure(row.mae)} (persistence {figure(row.persistence_mae)})."
        for row in table[(table["target"] == target) & (table["count"] > 0)][:3].itertuples()
    ]
    if horizon < (needed := results.derived[target].horizon(results.clock)):
        lines.append(
            f"Periods that end past the horizon are left out; data.horizon: {needed} reaches the end "
            "of period 1 from any issue time."
        )
    return [" ".join(lines)]


def within_tolerance(results: Results, target: str) -> list[str]:
    """The share of forecasts that are near enough, if the user said how near that is."""
    found, about = results.metrics[target], results.about["targets"][target]
    if "within" not in found:
        return []
    tolerance = amount(about["tolerance"], unit_text(about["units"]), "g")
    return [f"{percent(found['within'])} of the forecasts are within {tolerance}."]


def uncertainty(results: Results, target: str) -> list[str]:
    """How well the ranges hold, and for each threshold how good the chances and warnings are."""
    found, about, lines = results.metrics[target], results.about["targets"][target], []
    if "crps" in found:
        held = [
            f"The {name.removeprefix('coverage_')}% range holds {percent(share)}. "
            for name, share in found.items()
            if name.startswith("coverage_")
        ]
        lines.append(f"{''.join(held)}The CRPS is {figure(found['crps'])}.")
    for event in about["events"]:
        of = {k.removeprefix(f"{event}_"): v for k, v in found.items() if k.startswith(f"{event}_")}
        lines.append(
            f"The Brier score for {target} {Event.named(event).text} is {figure(of['brier'], '.4f')} "
            f"(persistence {figure(of['brier_persistence'], '.4f')}, climatology "
            f"{figure(of['brier_climatology'], '.4f')}; lower is better), with {of['hits']:,} hits, "
            f"{of['misses']:,} misses and {of['false_alarms']:,} false alarms."
        )
        if "csi" in of:
            lines[-1] += (
                f" Warning from {about['warn_at'][event]:.0%}: critical success index "
                f"{figure(of['csi'], '.2f')} (persistence {figure(of['persistence_csi'], '.2f')}), "
                f"false alarm ratio {figure(of['false_alarm_ratio'], '.2f')}."
            )
    return lines


def extremes(results: Results, target: str) -> list[str]:
    """The errors in sudden rises and at peaks."""
    found, about, lines = results.metrics[target], results.about["targets"][target], []
    if found.get("rise_count"):
        lines.append(
            f"In sudden rises of over {amount(about['rise'], unit_text(about['units']))} "
            f"({counted(found['rise_count'], 'forecast')}), the MAE is {figure(found['rise_mae'])}, "
            f"against {figure(found['rise_persistence_mae'])} for persistence"
            f"{'' if results.about['target_history'] else ', which reads the target'}."
        )
    if found.get("peak_count"):
        steps = found["peak_timing"]
        lines.append(
            f"In {counted(found['peak_count'], 'forecast')} of a peak, its size is off by "
            f"{figure(found['peak_bias'], '+.0%')} on average"
            + ("." if steps is None else f", and its time by {steps:.1f} steps.")
        )
    return lines
