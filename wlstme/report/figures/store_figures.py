"""Figures of a store, from the summary that `wlstme.inspect` returns."""

import numpy as np
import xarray as xr

from wlstme.report import wording
from wlstme.report.figures import charts, maps
from wlstme.report.figures.figure import Figure, FigureData

MOST_VARIABLES = 40
ROW_PIXELS = 12


def _one(summary: xr.Dataset, variable: str) -> xr.Dataset:
    return summary.sel(variable=wording.one_of(variable, summary["variable"].values, "variable"))


def basemap_of(summary: xr.Dataset) -> maps.Basemap:
    """The map of the store's stations."""
    return maps.Basemap(summary["station"].values, summary["lat"].values, summary["lon"].values)


def mean_map(summary: xr.Dataset, variable: str, basemap: maps.Basemap | None = None) -> Figure:
    """The stations, coloured by their mean of a variable."""
    own, basemap = _one(summary, variable), basemap or basemap_of(summary)
    quantity = wording.with_units(variable, wording.unit_text(own["units"].item()))
    rows = basemap.rows(mean=own["mean"].values, count=own["count"].values)
    tips = charts.tooltip({}, {"mean": f"Mean {quantity}"}) + charts.tooltip(
        {}, {"count": "Values"}, ",d"
    )
    dots = basemap.dots(rows, maps.shades("mean", quantity, own["mean"].values), tips)
    caption = "Hollow marks have no values." * bool((own["count"] == 0).any())
    return basemap.figure(f"Mean {variable} by station", [dots], caption)


def coverage_over_time(summary: xr.Dataset, variable: str) -> Figure:
    """The share of a variable's values that are there, by station and period."""
    shares = _one(summary, variable)["coverage"].values
    group, period = np.indices(shares.shape).reshape(2, -1)
    rows = FigureData(
        station=summary["group"].values[group],
        start=summary["period"].values[period],
        stop=summary["period_stop"].values[period],
        since=np.datetime_as_string(summary["period"].values, "D")[period],
        percent=np.round(100 * shares.ravel(), 1),
    )
    scale = {"domain": [0, 100], "range": ["#fdf1dc", "#0072b2"], "interpolate": "lab"}
    chart = {
        "height": max(ROW_PIXELS * len(shares), 40),
        "data": rows,
        "mark": {"type": "rect", "x2Offset": 0.6},
        "encoding": {
            "x": charts.time("start", "Date"),
            "x2": {"field": "stop"},
            "y": charts.category(
                "station", None, axis={"labelLimit": 90, "labelFontSize": 10, "labelOverlap": False}
            ),
            "color": charts.number("percent", "Observed (%)", scale=scale),
            "tooltip": charts.tooltip(
                {"station": "Station", "since": "From"}, {"percent": "Observed (%)"}
            ),
        },
    }
    grouped = len(shares) < summary.sizes["station"]
    caption = "Each row pools the stations from its label to the next, in the order of their ids."
    return Figure(f"Coverage of {variable} over time", chart, caption * grouped)


def correlation_matrix(summary: xr.Dataset) -> Figure:
    """The correlation between each two variables."""
    names = summary["variable"].values[:MOST_VARIABLES].tolist()
    colour = charts.number(
        "value", "Correlation", scale={"scheme": "blueorange", "domain": [-1, 1]}
    )
    chart = charts.matrix(
        names, names, summary["correlation"].values[: len(names), : len(names)], colour
    )
    caption = f"Of departures from each station's mean, in {summary.attrs['sample']}."
    return Figure("Correlation between variables", chart, caption)


def autocorrelation(summary: xr.Dataset, variable: str) -> Figure:
    """A variable's autocorrelation and partial autocorrelation against the lag."""
    own = _one(summary, variable).isel(lag=slice(1, None))
    size, unit = summary.attrs["step"].split()
    series = {"autocorrelation": own["autocorrelation"], "partial": own["partial_autocorrelation"]}
    lags = own["lag"].values * int(size)
    chart = charts.lines(lags, series, f"Lag ({unit})", "Correlation", under=[charts.rule("y", 0)])
    caption = (
        "The partial autocorrelation is what a lag adds to the shorter ones: history is worth having "
        f"as far as it stays clear of 0. From {summary.attrs['sample']}."
    )
    return Figure(f"Autocorrelation of {variable}", chart, caption)
