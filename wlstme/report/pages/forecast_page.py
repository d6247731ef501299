"""The page of `forecast`: who is at risk, when and how likely, then each place's forecast."""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import xarray as xr

from datamodules.common.errors import counted, listing
from datamodules.store.opening import ZONE_KEY
from wlstme.report import wording
from wlstme.report.figures.forecast_figures import Outlook, Risk, quantities
from wlstme.report.pages.page import MOST_TABS, Choice, Link, Section, Text, TextTable, write_page
from wlstme.report.wording import figure

MAP_VALUES = 500_000
"""Maps of more stations and leads than this show evenly spaced leads."""
NAMED = 5
"""The places that a sentence names. The tables have them all."""


def write_forecast_page(forecast: xr.Dataset, path: str | os.PathLike[str]) -> Path:
    """Write the page of a forecast."""
    names = quantities(forecast)
    outlooks = [Outlook(forecast, name) for name in names]
    first, covered = outlooks[0], [outlook for outlook in outlooks if outlook.times]
    subtitle = f"Issued {first.issued} by {forecast.attrs['model']}, for {_span(first.times)}."
    subtitle += f" Times are in {forecast.attrs[ZONE_KEY]}." if ZONE_KEY in forecast.attrs else ""
    top = [_summary(outlook, risk) for outlook in covered for risk in outlook.risks]
    top = top or [_peak(outlook) for outlook in covered[:MOST_TABS]]
    top += _warnings(first)
    if short := [outlook.target for outlook in outlooks if not outlook.times]:
        top.append(Text(f"This forecast reaches the end of no period of {listing(short)}."))
    shown = sorted(covered, key=lambda o: not any(_listed(risk).any() for risk in o.risks))
    tabs = {o.target: _sections(o, min(len(shown), MOST_TABS)) for o in shown[:MOST_TABS]}
    return write_page(path, f"Forecast of {listing(names, 4)}", subtitle, tabs, top)


def _span(times: list[str]) -> str:
    return " to ".join(dict.fromkeys([times[0], times[-1]]))


def _listed(risk: Risk) -> np.ndarray:
    """Where and when a place counts as at risk, on (station, time)."""
    return risk.chance >= risk.listed_from


def _summary(outlook: Outlook, risk: Risk) -> Text:
    """How many places are at risk and when, or how far the likeliest is from it."""
    listed, event = _listed(risk), f"{outlook.target} {risk.event}"
    if np.isnan(risk.chance).all():
        return Text(f"No place has a chance of {event}: their thresholds are unknown.")
    if count := int(listed.any(axis=1).sum()):
        times = [outlook.times[position] for position in np.flatnonzero(listed.any(axis=0))]
        text = f"At risk of {event}: {count:,} of {counted(len(listed), 'place')}, {_span(times)}"
        likeliest = np.argsort(-np.where(listed, risk.chance, 0).max(axis=1), kind="stable")
        text += f" ({listing((outlook.ids[station] for station in likeliest[:count]), NAMED)})."
    else:
        text = f"No place's chance of {event} reaches {100 * risk.listed_from:.3g}%."
    station, time = np.unravel_index(np.nanargmax(risk.chance), listed.shape)
    text += (
        f" The highest chance is {wording.percent(risk.chance[station, time])}, at "
        f"{outlook.ids[station]} on {outlook.times[time]}."
    )
    if unknown := int(np.isnan(risk.limit).sum()):
        text += f" Not judged, for want of a threshold: {counted(unknown, 'place')}."
    return Text(text, "alarm" if count else "plain")


def _peak(outlook: Outlook) -> Text:
    time = outlook.badness[station := outlook.ranked[0]].argmax()
    amount = wording.amount(outlook.point[station, time], outlook.units)
    return Text(
        f"The {outlook.worst} forecast of {outlook.target} is {amount}, at {outlook.ids[station]} "
        f"on {outlook.times[time]}.",
        "verdict",
    )


def _warnings(outlook: Outlook) -> list[Text]:
    """Each reason for a degraded forecast, with its places, and the model's own note."""
    places = defaultdict(list)
    for station, reasons in zip(outlook.ids, outlook.reasons, strict=True):
        for reason in filter(None, re.split(r"(?<=\.) ", reasons)):
            places[reason].append(station)
    texts = []
    for reason, ids in places.items():
        many = f"{len(ids):,} places less ({listing(ids, NAMED)})"
        whom = f"{listing(ids)} less" if len(ids) <= NAMED else many
        texts.append(
            f"Trust {'all forecasts less' if len(ids) == len(outlook.ids) else whom}. {reason}"
        )
    lines = ["\n".join(texts), outlook.forecast.attrs.get("comment")]
    return [Text(text, "warning") for text in lines if text]


def _sections(outlook: Outlook, tabs: int) -> list[Section]:
    leads, risks = len(outlook.times), {"forecast": None} | {r.event: r for r in outlook.risks}
    room = max(MAP_VALUES // (len(outlook.ids) * tabs * len(risks)), 2)
    kept = np.unique(np.linspace(0, leads - 1, min(leads, room)).round().astype(int))
    shown = None
    if outlook.basemap:
        shown = Choice("Show", {name: outlook.map(risk, kept) for name, risk in risks.items()})
    definition = outlook.forecast[outlook.target].attrs.get("definition")
    about = Text(f"{outlook.target} is the {definition}.") if definition else None
    return [
        Section("", [about, *(_at_risk(outlook, risk) for risk in outlook.risks)]),
        Section("Place by place", [shown, outlook.series(), _places(outlook)]),
    ]


def _at_risk(outlook: Outlook, risk: Risk) -> TextTable | None:
    """Every place at risk, the earliest first."""
    listed, highest = _listed(risk), risk.chance.max(axis=1, where=_listed(risk), initial=0)
    rows, links = [], []
    for station in np.lexsort([-highest, listed.argmax(axis=1)]):
        if times := [outlook.times[position] for position in np.flatnonzero(listed[station])]:
            own = [f"{risk.limit[station]:g}"] if risk.own else []
            name = outlook.ids[station] + " (degraded)" * bool(outlook.reasons[station])
            rows.append([name, times[0], times[-1], wording.percent(highest[station]), *own])
            links.append(Link(int(station), times[0], times[-1]))
    own = [wording.with_units("Threshold", outlook.units)] if risk.own else []
    table = TextTable(
        ["Place", "From", "Until", "Highest chance", *own],
        rows,
        f"{counted(len(rows), 'place')} at risk of {outlook.target} {risk.event}",
        f"The first and last time with a chance of at least {100 * risk.listed_from:.3g}%.",
        labels=3,
        links=links,
        wide=True,
    )
    return table if rows else None


def _places(outlook: Outlook) -> TextTable:
    """Every place's worst forecast, with the chances at that time."""
    degraded, rows = any(outlook.reasons), []
    for station in outlook.ranked:
        at = station, outlook.badness[station].argmax()
        words = [outlook.ids[station], outlook.times[at[1]], *[outlook.reasons[station]] * degraded]
        chances = [wording.percent(risk.chance[at]) for risk in outlook.risks]
        rows.append([*words, figure(outlook.point[at]), *chances])
    header = ["Place", "At", *["Degraded because"] * degraded, outlook.quantity]
    return TextTable(
        header + [f"Chance {risk.event}" for risk in outlook.risks],
        rows,
        f"The {outlook.worst} forecast at each place",
        "Chances are for that same time." * bool(outlook.risks),
        labels=2 + degraded,
        links=[Link(int(station)) for station in outlook.ranked],
        wide=True,
    )
