"""Figures of single forecasts beside what happened: series, their scatter, and the worst episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from datamodules.store.clock import DAY, Clock
from wlstme.report import wording
from wlstme.report.figures import charts
from wlstme.report.figures.figure import RED, Figure, FigureData
from wlstme.report.figures.scored import RunLike, Scored, scored
from wlstme.report.figures.series import Series

PAGE_VALUES = 6_500_000
"""The values of all series on a page. Each takes about a byte."""
PAGE_BYTES = 6_500_000
"""Series that take more than this lose digits."""
LARGE_NETWORK = 2_000
"""From this many stations on, a page holds `LARGE_PAGE_VALUES`."""
LARGE_PAGE_VALUES = 11_000_000
MOST_LEADS = 8
LEAST_STEPS = 336
SCATTER_PAIRS = 1_000_000
BINS = 80
EPISODES = 8


def _series(view: Scored, leads: Sequence[int], groups: Sequence[slice], first: int) -> Series:
    levels, clock = view.levels, view.clock
    banded, times = len(levels) > 1, clock.local(view.steps[first:]).to_numpy()
    shown: slice | np.ndarray = slice(None)
    if view.derived:  # it has values only at its periods' last steps
        ends = np.unique([view.rows(lead) for lead in view.leads])
        shown = ends[(ends >= first) & (ends < len(view.steps))] - first
        seconds = clock.duration * (np.ptp(ends) or 1) / max(len(ends) - 1, 1)
        clock = Clock(seconds=DAY * round(seconds / DAY) if seconds > 0.9 * DAY else int(seconds))
        times = times[shown].astype("datetime64[D]" if clock.duration >= DAY else times.dtype)

    def parts(lead: int) -> dict[str, np.ndarray]:
        found = {
            "forecast": np.concatenate([view.forecast(lead, group, first) for group in groups])
        }
        if banded:
            ends = [view.forecast(lead, group, first, True)[..., [0, -1]] for group in groups]
            found["low"], found["high"] = np.moveaxis(np.concatenate(ends), 2, 0)
        return {name: values[:, shown] for name, values in found.items()}

    return Series(
        view.target,
        view.units,
        [station for group in groups for station in view.stations[group]],
        clock,
        times,
        np.concatenate([view.observed(group, first) for group in groups])[:, shown],
        {view.lead_name(lead): parts(lead) for lead in leads},
        band=wording.range_text(levels) if banded else "",
        sparse=view.apart > 1 and not view.derived,
        limits=[(label, np.concatenate([at[g] for g in groups])) for label, at in view.limits],
    )


def station_series(
    run: RunLike,
    station: str | None = None,
    lead: int | None = None,
    start: str | None = None,
    end: str | None = None,
) -> Figure:
    """One station's observations, forecasts and range: for a river, the hydrograph.

    By default a station of median error, the last lead and the whole period.
    """
    view = scored(run)
    station = view.stations[view.typical] if station is None else station
    position = view.stations.index(wording.one_of(station, view.stations, "station"))
    series = _series(view, [view.lead(lead)], [slice(position, position + 1)], 0)
    return series.figure(0, next(iter(series.leads)), start, end)


def page_series(view: Scored, tabs: int) -> Series:
    """Every station, at as many leads and times as one of a page's tabs has room for."""
    stations, times = len(view.stations), len(view.steps)
    room = (LARGE_PAGE_VALUES if stations >= LARGE_NETWORK else PAGE_VALUES) // (stations * tabs)
    parts = 3 if len(view.levels) > 1 else 1
    least = 3 if room // (1 + 3 * parts) >= LEAST_STEPS else 2
    leads = _spread_leads(view.leads, int(np.clip((room // times - 1) // parts, least, MOST_LEADS)))
    kept = min(times, max(room // (1 + parts * len(leads)), 2))
    series = _series(view, leads, list(view.groups(kept)), times - kept)
    series.first, series.room = view.typical, PAGE_BYTES // tabs
    series.caption = "Each forecast is drawn at the time that it is for."
    if view.derived:
        series.caption = "Each period's earliest forecast is drawn at the period's end."
    if len(leads) < len(view.leads):
        series.caption += f" The page holds {len(leads)} of the {len(view.leads)} leads."
    if kept < times:
        series.caption += f" It has room for the last {kept:,} of {times:,} time steps."
    return series


def _spread_leads(leads: list[int], count: int) -> list[int]:
    """The first lead, the last, and round shares of the last."""
    if len(leads) <= count:
        return leads
    shares = [0, 1, 1 / 4, 1 / 2, 1 / 8, 3 / 4, 3 / 8, 1 / 12, 7 / 8, 5 / 8]
    wanted = dict.fromkeys(leads[max(round(share * len(leads)) - 1, 0)] for share in shares)
    return sorted(list(wanted)[:count])


@dataclass(frozen=True)
class LeadSample:
    """One pass over all stored forecasts of a lead."""

    lead: int
    pairs: np.ndarray
    """An even sample of (observed and forecast, case)."""
    episodes: pd.DataFrame
    """The worst first: `station` and `row` as positions, mean `observed` and `forecast`, `mae`."""
    length: int
    """The steps of an episode."""

    @classmethod
    def of(cls, view: Scored, lead: int) -> "LeadSample":
        """Read the lead, a group of stations at a time."""
        times = len(view.steps)
        length = min(max(DAY // view.clock.duration, view.apart), times)
        share = SCATTER_PAIRS / (len(view.issues) * len(view.stations))
        random, pairs, episodes = np.random.default_rng(0), [], []
        for group in view.groups(times):
            both = np.stack([view.observed(group), view.forecast(lead, group)])
            both[:, ~np.isfinite(both).all(axis=0)] = np.nan
            found = both[:, ~np.isnan(both[0])]
            pairs.append(found[:, random.random(found.shape[1]) < share])
            episodes.append(_worst_stations(both, length, group.start))
        return cls(lead, np.concatenate(pairs, axis=1), _apart(pd.concat(episodes), length), length)


def _worst_stations(both: np.ndarray, length: int, first: int) -> pd.DataFrame:
    """For each stretch of `length` steps, the station whose errors in it are largest."""
    starts = np.arange(0, both.shape[2], length)
    terms = np.nan_to_num(np.stack([*both, np.abs(both[0] - both[1]), ~np.isnan(both[0])]))
    sums = np.add.reduceat(terms, starts, axis=2)
    station = sums[2].argmax(axis=0)
    observed, forecast, error, count = sums[:, station, np.arange(len(starts))].astype(float)
    table = pd.DataFrame({"station": station + first, "row": starts, "total": error})
    means = {"observed": observed, "forecast": forecast, "mae": error}
    return table.assign(**{k: v / np.maximum(count, 1) for k, v in means.items()})[error > 0]


def _apart(episodes: pd.DataFrame, length: int) -> pd.DataFrame:
    """The worst, without the stretches next to a worse one, which are the same event."""
    episodes = episodes.sort_values("total", ascending=False)
    kept: list[pd.DataFrame] = []
    while len(episodes) and len(kept) < EPISODES:
        kept.append(episodes[:1])
        episodes = episodes[(episodes["row"] - episodes["row"].iloc[0]).abs() > length]
    return pd.concat(kept).sort_values("mae", ascending=False) if kept else episodes


def observed_against_forecast(run: RunLike, lead: int | None = None) -> Figure:
    """How often each pair of forecast and observation occurred, by default at the last lead."""
    view = scored(run)
    return scatter(view, LeadSample.of(view, view.lead(lead)))


def _round_down(value: float) -> float:
    """The largest number that is 1, 2 or 5 times a power of ten."""
    power = 10 ** np.floor(np.log10(value))
    return float(power * max(digit for digit in (1, 2, 5) if digit <= max(value / power, 1)))


def scatter(view: Scored, cases: LeadSample) -> Figure:
    """A histogram of the cases in two dimensions."""
    pairs = cases.pairs if cases.pairs.size else np.zeros((2, 1)) * np.nan
    low, high = np.quantile(cases.pairs, [0.0002, 0.9998]) if cases.pairs.size else (0, 1)
    width = _round_down(2.5 * (float(high - low) or 1) / BINS)  # or whole numbers make stripes
    edges = width * np.arange(np.floor(low / width), np.floor(high / width) + 2)
    observed, forecast = np.floor((pairs - edges[0]) / (edges[1] - edges[0]) + 1e-4).clip(
        0, len(edges) - 2
    )
    cells, counts = np.unique(
        (forecast * len(edges) + observed)[np.isfinite(observed)], return_counts=True
    )
    x, y = np.divmod(cells.astype(int), len(edges))
    scale = {"domain": [edges[0], edges[-1]], "nice": False, "zero": False}
    decades = [10**power for power in range(8) if 10**power <= counts.max(initial=1)]
    density = {
        "data": FigureData(x=edges[x], x2=edges[x + 1], y=edges[y], y2=edges[y + 1], count=counts),
        "mark": "rect",
        "encoding": {
            "x": charts.number("x", f"Forecast {view.quantity}", scale=scale),
            "y": charts.number("y", f"Observed {view.quantity}", scale=scale),
            "x2": {"field": "x2"},
            "y2": {"field": "y2"},
            "color": charts.number(
                "count",
                "Forecasts",
                scale={"type": "log", "scheme": "viridis", "reverse": True},
                legend={
                    "values": decades if len(decades) > 1 else [1, counts.max(initial=1)],
                    "format": "~s",
                },
            ),
            "tooltip": charts.tooltip(
                {}, {"x": "Forecast from", "y": "Observed from", "count": "Forecasts"}, ",.7~r"
            ),
        },
    }
    title = f"Observed against forecast, {view.lead_name(cases.lead)}"
    caption = "Above the line, the forecast was too low. The outermost cells hold all beyond them."
    if len(view.issues) * len(view.stations) > SCATTER_PAIRS:
        caption += f" A random sample of {cases.pairs.shape[1]:,} forecasts."
    chart = {"height": 300, "layer": [density, charts.diagonal(edges[0], edges[-1], RED)]}
    return Figure(title, chart, caption)
