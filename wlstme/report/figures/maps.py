"""Maps of stations, on axes of longitude and latitude."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from datamodules.common.errors import UserError
from wlstme.report.figures import charts
from wlstme.report.figures.figure import INK, MAP_MARGIN, Figure, FigureData, Spec
from wlstme.report.figures.land import land_within

LAND, SEA, COAST = "#f6f4ee", "#dfeaf2", "#a8b0b8"
LEAST_SPAN = 0.3
"""Degrees of latitude that a map shows at least."""
ASPECTS = (0.55, 1.1)
MOST_OUTLINED = 1_000
_DRAG = "[pointerdown[event.pointerType === 'mouse'], window:pointerup] > window:pointermove!"
_ZOOM = {  # a bare wheel or a finger must still scroll the page
    "name": "zoom",
    "bind": "scales",
    "select": {"type": "interval", "zoom": "wheel![event.ctrlKey]", "translate": _DRAG},
}
_LONGITUDE = "(datum.value + 540) % 360 - 180"


class Basemap:
    """The view around a network, and the land in it. Stations without coordinates are left off."""

    def __init__(self, ids: ArrayLike, lat: ArrayLike, lon: ArrayLike) -> None:
        lat, lon = np.asarray(lat, float), np.asarray(lon, float)
        self.ids = np.asarray(ids, object)
        self.placed = np.flatnonzero((np.abs(lat) <= 90) & (np.abs(lon) <= 360))
        self.lat, self.lon = lat, lon.copy()
        if not self:
            return
        self.lon[self.placed] = _together(lon[self.placed])
        self.low, self.high, self.aspect = _view(self.lon[self.placed], lat[self.placed])
        rings = land_within(self.low, self.high)
        points = np.concatenate([np.zeros((0, 2)), *rings])
        self.land = FigureData(
            lon=points[:, 0],
            lat=points[:, 1],
            ring=np.repeat(np.arange(len(rings)), [len(ring) for ring in rings]),
            order=np.arange(len(points)),
        )

    def __bool__(self) -> bool:
        return bool(self.placed.size)

    def rows(self, **columns: ArrayLike) -> FigureData:
        """The placed stations, with these columns of one value for each station."""
        if not self:
            raise UserError("A map needs lat and lon, which these stations lack.")
        own = {"station": self.ids, "lon": self.lon, "lat": self.lat}
        return FigureData(
            **{name: np.asarray(v)[self.placed] for name, v in (own | columns).items()}
        )

    def dots(self, rows: FigureData, colour: Spec, tips: list[Spec], **more: object) -> Spec:
        """A layer of stations. The one that the parameter `chosen` names is ringed."""
        count = len(self.placed)
        size = float(np.clip(16_000 / count**0.85, 9, 130))
        chosen, outline = "datum.station === chosen", 0.6 * (count <= MOST_OUTLINED)
        mark = {
            "type": "point",
            "filled": True,
            "opacity": 1,
            "invalid": None,
            "stroke": INK,
            "size": {"expr": f"{chosen} ? 200 : {size} * min(1, width / 450)"},
            "strokeWidth": {"expr": f"{chosen} ? 2.5 : {outline}"},
        }
        blank = {"test": f"!isValid(datum.{colour['field']})", "value": "transparent"}
        encoding = {
            "color": colour | {"condition": blank},
            "tooltip": [*charts.tooltip({"station": "Station"}, {}), *tips],
        }
        layer = {"name": "stations", "data": rows, "mark": mark, "encoding": encoding}
        return layer | {"params": [_ZOOM], **more}

    def figure(
        self,
        title: str,
        layers: Sequence[Spec],
        caption: str = "",
        *,
        chosen: str | None = None,
        steps: Sequence[str] = (),
    ) -> Figure:
        """The land with the given layers on it."""
        outline = {"fill": LAND, "stroke": COAST, "strokeWidth": 0.7, "strokeJoin": "round"}
        land = {
            "data": self.land,
            "mark": {"type": "line", "interpolate": "linear-closed", "clip": True, **outline},
            "encoding": {"detail": {"field": "ring"}, "order": charts.number("order", None)},
        }
        chart = {
            "view": {"fill": SEA, "stroke": COAST},
            "params": [{"name": "chosen", "value": chosen}, {"name": "step", "value": 0}],
            "encoding": {
                "x": self._axis(0, "lon", _LONGITUDE, "WE"),
                "y": self._axis(1, "lat", "datum.value", "SN"),
            },
            "layer": [land, *layers],
        }
        if absent := len(self.ids) - len(self.placed):
            caption += f" Without coordinates, and not shown: {absent:,} of the stations."
        return Figure(title, chart, caption, self.aspect, tuple(steps))

    def _axis(self, axis: int, name: str, degrees: str, sides: str) -> Spec:
        label = (
            f"format(abs({degrees}), '.3~f') + '°' + ({degrees} < 0 ? '{sides[0]}' : '{sides[1]}')"
        )
        return charts.number(
            name,
            None,
            scale={"domain": [self.low[axis], self.high[axis]], "nice": False, "zero": False},
            axis={"labelExpr": label, "grid": False, "tickCount": 5, "domain": False}
            | (
                {"minExtent": MAP_MARGIN - 10, "tickSize": 2} if axis else {"labelBound": True}
            ),  # room to zoom
        )


def shades(
    name: str,
    title: str,
    values: ArrayLike,
    *,
    centred: bool = False,
    form: str = charts.NUMBER,
    **scale: Any,
) -> Spec:
    """A colour channel whose range far outliers do not stretch.

    If it is `centred` and spans 0, each side of 0 has its own hue.
    """
    finite = np.asarray(values, float)[np.isfinite(values)]
    low, *bulk, high = np.quantile(
        finite if finite.size else [0, 1], [0, 0.05, 0.95, 1], method="nearest"
    )
    reach = bulk[1] - bulk[0] or high - low
    ends = np.array([max(low, bulk[0] - reach), min(high, bulk[1] + reach)])
    if ends[0] == ends[1]:
        ends = ends + np.array([-0.1, 0.1]) * (abs(ends[0]) or 1)
    chosen: Spec = {"scheme": "viridis", "domain": ends.tolist(), "clamp": True}
    if centred and ends[0] < 0 < ends[1]:
        chosen |= {"scheme": "blueorange", "domainMid": 0}
    if "range" in scale:
        del chosen["scheme"]
    return charts.number(name, title, scale=chosen | scale, legend={"format": form, "tickCount": 4})


def _together(lon: np.ndarray) -> np.ndarray:
    """Longitudes cut at the widest gap between stations, so that a Pacific network stays whole."""
    ordered = np.sort(lon % 360)
    west = ordered[(np.diff(ordered, append=ordered[0] + 360).argmax() + 1) % len(ordered)]
    return (lon % 360 - west) % 360 + (west + 180) % 360 - 180


def _view(lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Two corners and the aspect at which distances are true at the middle latitude."""
    centre = np.array([lon.min() + lon.max(), lat.min() + lat.max()]) / 2
    narrowing = max(np.cos(np.radians(centre[1])), 0.1)
    width, height = np.maximum(1.16 * np.array([np.ptp(lon) * narrowing, np.ptp(lat)]), LEAST_SPAN)
    aspect = float(np.clip(height / width, *ASPECTS))
    width = max(width, height / aspect)
    half = np.array([width / narrowing, width * aspect]) / 2
    return centre - half, centre + half, aspect
