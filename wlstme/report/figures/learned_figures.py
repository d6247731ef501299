"""Figures of what a model learned, from the run's `explanation.json`."""

from typing import Any

import numpy as np

from datamodules.common.errors import UserError
from wlstme.report import wording
from wlstme.report.figures import charts
from wlstme.report.figures.figure import BLUE, INK, PALETTE, Figure, FigureData
from wlstme.report.figures.maps import Basemap
from wlstme.report.figures.scored import EXPLANATION_FILE, RunLike, Scored, scored

MOST_INPUTS = 30
WEIGHT = "Weight (1 is an equal share)"
HEADS = "Each head averages the neighbours with its own weights."


def _stored(view: Scored, key: str, what: str) -> Any:
    if not (found := view.explanation.get(key)):
        raise UserError(f"{view.run.folder / EXPLANATION_FILE} holds no {what} for {view.model}.")
    return found


def input_importance(run: RunLike) -> Figure:
    """How much the MAE rises when each input is taken from another time, or another station."""
    view = scored(run)
    found = _stored(view, "importance", "importance of inputs")
    scores = found["targets"][view.target]
    rise, error = (100 * np.array(scores[key], float) for key in ("rise", "standard_error"))
    order = np.argsort(-rise, kind="stable")[:MOST_INPUTS]
    names, rise, error = [found["inputs"][i] for i in order], rise[order], error[order]
    chart = charts.intervals(names, rise, rise - error, rise + error, "Rise in MAE (%)", bars=True)
    caption = (
        "Each input in turn was swapped for the same hours of other days, or for another station's "
        f"attribute, in {scores['count']:,} validation forecasts. Lines are one standard error. "
        "Inputs that say the same thing can each look unimportant."
    )
    if len(found["inputs"]) > MOST_INPUTS:
        caption += f" These are the first {MOST_INPUTS} of {len(found['inputs'])}."
    return Figure("Importance of each input", chart, caption)


def _weight_lines(
    found: dict[str, Any], x_title: str, ticks: range | None = None
) -> dict[str, Any]:
    weights = np.array(found["weights"], float)
    series = {"all heads": weights.mean(axis=0)}
    if 1 < len(weights) < len(PALETTE):
        series |= {f"head {number + 1}": row for number, row in enumerate(weights)}
    under, palette = [charts.rule("y", 1)], [INK, *(c for c in PALETTE if c != INK)]
    chart = charts.lines(
        found["at"], series, x_title, WEIGHT, under=under, ticks=ticks, palette=palette
    )
    chart["layer"][-2]["encoding"]["strokeWidth"] = {
        "condition": {"test": "datum.series === 'all heads'", "value": 3.5},
        "value": 1,
    }
    return chart


def weights_by_wind(run: RunLike) -> Figure:
    """Neighbour weights against the angle between the wind and the line from the neighbour."""
    found = _stored(scored(run), "weights_by_angle", "neighbour weights by wind")
    chart = _weight_lines(found, "Angle to the wind (0° upwind, 180° downwind)", range(0, 181, 45))
    upwind, downwind = np.array(found["weights"], float).mean(axis=0)[[0, -1]]
    caption = f"A neighbour straight upwind weighs {upwind:.2f}, and one downwind {downwind:.2f}. "
    opposed = any(head[-1] > 1.5 * head[0] for head in found["weights"])
    contrast = " One that looks downwind lets the network compare the two sides." * opposed
    return Figure("Neighbour weight by wind angle", chart, caption + HEADS + contrast)


def weights_by_distance(run: RunLike) -> Figure:
    """Neighbour weights against distance."""
    found = _stored(scored(run), "weights_by_distance", "neighbour weights by distance")
    return Figure("Neighbour weight by distance", _weight_lines(found, "Distance (km)"), HEADS)


def weight_maps(view: Scored, station: str | None = None) -> dict[str, Figure]:
    """For each direction of the wind, a map of the weights that a station gives its neighbours."""
    found = _stored(view, "links", "neighbour weights on the map")
    basemap = Basemap(found["ids"], np.array(found["lat"], float), np.array(found["lon"], float))
    source, target = np.array(found["source"]), np.array(found["target"])
    offered = list(dict.fromkeys(basemap.ids[target]))
    typical = view.stations[view.typical]
    station = station or (typical if typical in offered else None)
    chosen = wording.one_of(station, offered, "map of weights for")
    stations = basemap.rows(weighed=np.isin(basemap.ids, offered))
    shade = {"field": "weighed", "scale": {"domain": [True, False], "range": ["#c5ccd3", "white"]}}
    dots = basemap.dots(stations, shade | {"legend": None}, [])
    ends = {"lon": basemap.lon[source], "lat": basemap.lat[source], "station": basemap.ids[target]}
    ends |= {"lon2": basemap.lon[target], "lat2": basemap.lat[target]}
    top = np.nanquantile(np.array(list(found["weights"].values()), float), 0.99)
    width = {"domain": [0, top], "range": [0.3, 10], "clamp": True}
    key, figures = {"tickCount": 4, "symbolType": "stroke", "symbolSize": 300}, {}
    for wind, weights in found["weights"].items():
        rows = FigureData(**ends, neighbour=basemap.ids[source], weight=np.array(weights, float))
        links = {
            "data": rows,
            "transform": [{"filter": "datum.station === chosen"}],
            "mark": {"type": "rule", "color": BLUE, "opacity": 0.85},
            "encoding": {
                "x2": {"field": "lon2"},
                "y2": {"field": "lat2"},
                "strokeWidth": charts.number("weight", WEIGHT, scale=width, legend=key),
                "tooltip": charts.tooltip({"neighbour": "Neighbour"}, {"weight": "Weight"}),
            },
        }
        caption = (
            "Lines join the ringed station to its neighbours. Choose a grey station to change it."
        )
        title = "Neighbour weights" + f" in wind {wind}" * (wind != "any")
        figures[wind] = basemap.figure(title, [links, dots], caption, chosen=chosen)
        figures[wind].chart["usermeta"] = {"stations": offered}
    return figures


def weight_map(run: RunLike, station: str | None = None, wind: str = "any") -> Figure:
    """The weights that a station gives its neighbours, in `any` wind or one `from the west`."""
    figures = weight_maps(scored(run), station)
    return figures[wording.one_of(wind, figures, "wind")]
