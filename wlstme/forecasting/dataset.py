"""A forecast as an xarray Dataset, on `lead` and `station`; derived quantities lie on `period`."""

from copy import copy
from typing import Any

import numpy as np
import xarray as xr

from datamodules.common.console import say
from datamodules.schema.moves import stored_ids
from datamodules.station_data import StationData
from datamodules.store.opening import ZONE_KEY
from datamodules.tables import LiveTable
from wlstme.bundles.bundle import Trained
from wlstme.evaluation.uncertainty import Issued, Uncertainty
from wlstme.forecasting.outputs import FORECAST_VERSION, NOTE_KEY, VERSION_KEY
from wlstme.forecasting.snapshot import Snapshot
from wlstme.inference.adaptation import RecentErrors
from wlstme.inference.issuing import Issuer
from wlstme.models import Prediction


def as_dataset(
    trained: Trained,
    data: StationData,
    now: Snapshot,
    stations: np.ndarray,
    prediction: Prediction,
    reasons: np.ndarray,
    scenarios: bool,
) -> xr.Dataset:
    """The calibrated forecast of `stations`, with their latest observations."""
    schema, clock = now.schema, now.clock
    first = max(now.start, now.issue - max(min(2 * schema.horizon, 96), 14) + 1)
    coords: dict[str, Any] = {
        "issued": clock.times(now.issue),
        "lead": schema.leads,
        "time": ("lead", clock.times(now.issue + schema.leads)),
        "recent": clock.times(np.arange(first, now.issue + 1)),
        "station": _ids(now, stations),
        "lat": ("station", data.graph.lat[stations], {"units": "degrees_north"}),
        "lon": ("station", data.graph.lon[stations], {"units": "degrees_east"}),
        "site": ("station", now.is_site[stations]),
        "degraded": ("station", reasons[stations] != ""),
        "reason": ("station", reasons[stations]),
    }
    issues, few = range(now.issue, now.issue + 1), copy(data)
    few.table = LiveTable(data.graph, now)  # the shared table would compute all stations' past
    scales = RecentErrors(trained.model, few, trained.uncertainty).scales(issues)
    issuer = Issuer(trained.model, data, trained.uncertainty, stations, issues, scales)
    issued, here = issuer.all(prediction), issuer.here
    if here.levels or here.derived:
        coords["quantile"] = here.scenario_levels
    variables: dict[str, xr.Variable] = {}
    for name in schema.targets:
        units = _units(now, name)
        variables |= _quantity(here, name, issued[name], "lead", units)
        observed = now.read(name, first, now.issue + 1, stations).T
        variables[f"{name}_observed"] = _variable(
            ("recent", "station"), observed, "observed", units
        )
        if scenarios and here.targets[name].copula:
            paths, dims = issuer.scenarios(name, issued[name]), ("lead", "station", "scenario")
            variables[f"{name}_scenarios"] = _variable(dims, paths, "scenarios", units)
    starts = _covered_periods(here, now)
    if count := max(map(len, starts.values()), default=0):
        coords["period"] = np.arange(count)
    for name, derived in here.derived.items() if count else ():
        own = _quantity(here, name, issued[name], "period", _units(now, derived.of))
        own[name].attrs |= {"role": "derived", "definition": str(derived)}
        variables |= {key: _periods(values, count) for key, values in own.items()}
        coords[f"{name}_time"] = _periods(xr.Variable("period", starts[name]), count)
    about = {VERSION_KEY: FORECAST_VERSION, "model": trained.model.settings.name}
    about |= {NOTE_KEY: trained.note} if trained.note else {}
    return xr.Dataset(variables, coords, about | ({ZONE_KEY: clock.zone} if clock.zone else {}))


def _covered_periods(uncertainty: Uncertainty, now: Snapshot) -> dict[str, np.ndarray]:
    """For each derived quantity, the first times of the periods whose end the horizon reaches."""
    starts, clock, horizon = {}, now.clock, now.schema.horizon
    for name, derived in uncertainty.derived.items():
        (edges,) = derived.edges(clock, max(horizon, derived.horizon(clock)), np.array([now.issue]))
        starts[name] = clock.times(edges[:-1][edges[1:] <= now.issue + horizon] + 1)
        if (covered := len(starts[name])) < 2:
            say(
                f"{name} is left out from period {covered} on, which ends past the horizon of "
                f"{horizon}. At this issue time period 1 needs data.horizon: {edges[2] - now.issue}."
            )
    return starts


def _periods(variable: xr.Variable, count: int) -> xr.Variable:
    """Cut or padded to this many periods."""
    if "period" not in variable.dims:
        return variable
    return variable[:count].pad(period=(0, max(0, count - len(variable))))


def _units(now: Snapshot, target: str) -> dict[str, Any]:
    return {"units": units} if (units := now.schema.scales[target].units) else {}


def _quantity(
    uncertainty: Uncertainty, name: str, issued: Issued, axis: str, units: dict[str, Any]
) -> dict[str, xr.Variable]:
    plane = axis, "station"
    variables = {name: _variable(plane, issued.point[0], "forecast", units)}
    if issued.quantiles is not None:
        variables[f"{name}_quantiles"] = _variable(
            (*plane, "quantile"), issued.quantiles[0], "quantiles", units
        )
    for event in uncertainty.probable(name):
        about: dict[str, Any] = {"target": name, "side": event.side, "event": event.text}
        if event.label:
            variables[f"{name}_threshold_{event.name}"] = _variable(
                ("station",), event.value, "threshold", about | units
            )
        about |= {} if event.label else {"threshold": event.value}
        about |= {"warn_at": event.warn_at} if event.warn_at else {}
        chance = issued.chances[f"p_{event.name}"][0]
        variables[f"{name}_p_{event.name}"] = _variable(plane, chance, "probability", about)
    return variables


def _variable(
    dims: tuple[str, ...], values: np.ndarray, role: str, attrs: dict[str, Any]
) -> xr.Variable:
    return xr.Variable(dims, values.astype(np.float32), {"role": role} | attrs)


def _ids(now: Snapshot, stations: np.ndarray) -> np.ndarray:
    """The stations' ids, then the sites'. A site that has a station's id becomes `site:ID`."""
    ids = stored_ids(now.schema, [now.stations[i] for i in stations[~now.is_site[stations]]])
    theirs = set(ids)
    taken = theirs | set(now.sites.index)
    for site in now.sites.index:
        if site in theirs:
            while site in taken:
                site = f"site:{site}"
            taken.add(site)
        ids.append(site)
    return np.array(ids, object)
