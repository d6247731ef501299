"""Figures of a forecast: maps of a quantity or of its chances, and each place's series."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from datamodules.common.errors import UserError, listing
from datamodules.store.clock import DAY, Clock, time_texts
from datamodules.store.opening import ZONE_KEY
from wlstme.report import wording
from wlstme.report.figures import charts, maps
from wlstme.report.figures.figure import Figure, Spec
from wlstme.report.figures.series import Series

LIKELY = 0.5


@dataclass(frozen=True)
class Risk:
    """The chance of passing a threshold."""

    name: str
    event: str
    """In words, such as `above 75 µg/m³`."""
    chance: np.ndarray
    """On (station, time); NaN at a place that has no threshold."""
    limit: np.ndarray
    own: str
    """What the threshold is called if each place has its own, or else empty."""
    listed_from: float
    """The chance from which the model warns, or at most `LIKELY`."""


def quantities(forecast: xr.Dataset) -> list[str]:
    """The targets, then the derived quantities."""
    return [str(n) for r in ("forecast", "derived") for n in forecast.filter_by_attrs(role=r)]


class Outlook:
    """One target or derived quantity of the dataset that `wlstme.forecast` returns."""

    def __init__(self, forecast: xr.Dataset, target: str | None) -> None:
        self.target = wording.one_of(target, quantities(forecast), "target")
        attrs = forecast[self.target].attrs
        self.units = wording.unit_text(attrs.get("units", ""))
        self.quantity = wording.with_units(self.target, self.units)
        self.ids = [str(name) for name in forecast["station"].values]
        self.basemap = maps.Basemap(self.ids, forecast["lat"].values, forecast["lon"].values)
        stored = np.union1d(forecast["recent"].values, forecast["time"].values)
        self.clock = Clock.of(stored, forecast.attrs.get(ZONE_KEY))
        self.issued = time_texts(self._local(forecast["issued"].values[None]), self.clock)[0]
        self.derived = attrs["role"] == "derived"
        if self.derived:
            forecast = forecast.isel(period=forecast[f"{self.target}_time"].notnull())
            self.axis = self._local(forecast[f"{self.target}_time"].values)
            if (self.axis == self.axis.astype("datetime64[D]")).all():
                self.clock = Clock(seconds=DAY)
            self.labels = self.times = time_texts(self.axis, self.clock)
        else:
            self.axis = self._local(stored)
            ahead = self._local(forecast["time"].values)
            self.times = time_texts(ahead, self.clock)
            leads = (wording.lead_text(lead, self.clock) for lead in forecast["lead"].values)
            self.labels = [f"{at} (+{lead})" for at, lead in zip(self.times, leads, strict=True)]
        self.forecast, self.point = forecast, _by_station(forecast[self.target])
        chances = forecast.filter_by_attrs(role="probability", target=self.target)
        self.risks = [self._risk(str(name)) for name in chances]
        self.reasons = _reasons(forecast)
        low = bool(self.risks) and all(risk.event.startswith("below") for risk in self.risks)
        self.worst = "lowest" if low else "highest"
        """The end that matters, as the thresholds suggest: the lowest for frost."""
        self.badness = np.nan_to_num(-self.point if low else self.point, nan=-np.inf)
        self.ranked = np.argsort(-self.badness.max(axis=1, initial=-np.inf), kind="stable")

    def _local(self, times: np.ndarray) -> np.ndarray:
        return self.clock.local(self.clock.steps(times)).to_numpy()

    def _risk(self, name: str) -> Risk:
        chance, own = self.forecast[name], ""
        if "threshold" in (attrs := chance.attrs):
            event = f"{attrs['side']} {attrs['threshold']:g} {self.units}".strip()
            limit = np.full(len(self.ids), float(attrs["threshold"]))
        else:
            event, own = attrs["event"], f"Threshold: {attrs['event'].partition(' ')[2]}"
            ending = name.removeprefix(f"{self.target}_p_")
            limit = self.forecast[f"{self.target}_threshold_{ending}"].values
        level = min(attrs.get("warn_at", LIKELY), LIKELY)
        return Risk(name, event, _by_station(chance), limit, own, level)

    def map(self, risk: Risk | None, kept: np.ndarray) -> Figure:
        """The forecast or a chance, at the times in the positions `kept`."""
        if risk is None:
            title, values = f"Forecast of {self.target}", self.point[:, kept]
            colour = maps.shades("value", self.quantity, values)
        else:
            title, values = f"Chance of {self.target} {risk.event}", 100 * risk.chance[:, kept]
            scale: Spec = {"domain": [0, 100], "scheme": "yelloworangered"}
            colour = maps.shades("value", "Chance (%)", values, **scale)
        steps = [self.labels[position] for position in kept]
        columns = {f"step{step}": column for step, column in enumerate(values.T)}
        numbers = {"value": colour["title"]}
        if risk and risk.own:
            columns["limit"], numbers["limit"] = (
                risk.limit,
                wording.with_units(risk.own, self.units),
            )
        rows = self.basemap.rows(site=self.forecast["site"].values, **columns)
        chosen = {"value": "datum['step' + step]", "at": f"{steps}[step]"}
        dots = self.basemap.dots(
            rows,
            colour,
            charts.tooltip({"at": "Time"}, numbers),
            transform=[{"calculate": formula, "as": name} for name, formula in chosen.items()],
        )
        dots["mark"]["shape"] = {"expr": "datum.site ? 'diamond' : 'circle'"}
        caption = "Diamonds are sites without a monitor." * bool(self.forecast["site"].any())
        if len(kept) < len(self.times) and len(kept) > 1:
            caption += f" The map has room for {len(kept)} of the {len(self.times)} leads."
        title += f", {steps[0]}" * (len(steps) == 1)
        return self.basemap.figure(title, [dots], caption, steps=steps)

    def _first(self) -> int:
        """The place that is likeliest to pass a threshold, or else has the worst forecast."""
        chances = [np.nan_to_num(risk.chance[self.ranked]).max(axis=1) for risk in self.risks]
        return int(self.ranked[np.max(chances, axis=0).argmax() if chances else 0])

    def series(self) -> Series:
        """Each place's recent observations, its forecast and its thresholds."""

        def placed(values: np.ndarray, ahead: bool = True) -> np.ndarray:
            rest = len(self.axis) - values.shape[1]
            return np.pad(
                values, [(0, 0), (rest, 0) if ahead else (0, rest)], constant_values=np.nan
            )

        forecast, parts, band = self.forecast, {"forecast": placed(self.point)}, ""
        if f"{self.target}_quantiles" in forecast and forecast.sizes["quantile"] > 1:
            quantiles = _by_station(forecast[f"{self.target}_quantiles"])
            parts |= {"low": placed(quantiles[..., 0]), "high": placed(quantiles[..., -1])}
            band = wording.range_text(forecast["quantile"].values)
        recent = forecast.get(f"{self.target}_observed")
        return Series(
            self.target,
            self.units,
            self.ids,
            self.clock,
            self.axis,
            placed(self.point[:, :0] if recent is None else _by_station(recent), ahead=False),
            {"": parts},
            band,
            first=self._first(),
            at_end=True,
            limits=[(risk.own, risk.limit) for risk in self.risks],
            chances={f"Chance {risk.event}": placed(100 * risk.chance) for risk in self.risks},
            kinds=["Site" if site else "Station" for site in forecast["site"].values],
            notes=self.reasons,
        )


def _by_station(variable: xr.DataArray) -> np.ndarray:
    return variable.transpose("station", ...).values


def _reasons(forecast: xr.Dataset) -> list[str]:
    """Why each place is degraded, or empty text. Files of the first release do not say why."""
    plain = xr.where(forecast["degraded"], "Inputs were doubtful.", "")
    return [str(reason) for reason in forecast.get("reason", plain).values]


def forecast_map(
    forecast: xr.Dataset, variable: str | None = None, lead: int | None = None
) -> Figure:
    """A quantity, or a probability such as `PM2.5_p_above_75`, at a lead; by default the first.

    For a derived quantity, `lead` is the period.
    """
    known = variable in forecast.data_vars
    outlook = Outlook(
        forecast, forecast[variable].attrs.get("target", variable) if known else variable
    )
    leads = outlook.forecast["period" if outlook.derived else "lead"].values
    if lead is not None and lead not in leads:
        raise UserError(f"The forecast has no lead {lead}, only {listing(leads, 24)}.")
    risk = next((risk for risk in outlook.risks if risk.name == variable), None)
    return outlook.map(risk, np.flatnonzero(leads == (leads[0] if lead is None else lead)))


def forecast_series(forecast: xr.Dataset, station: str, target: str | None = None) -> Figure:
    """One station's recent observations, and its forecast with its range."""
    outlook = Outlook(forecast, target)
    return outlook.series().figure(
        outlook.ids.index(wording.one_of(station, outlook.ids, "station")), ""
    )
