"""`forecast`: from a bundle or a run, and recent data, to one forecast."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from datamodules import geometry
from datamodules.console import say
from datamodules.errors import UserError, listing
from datamodules.moves import stored_ids
from datamodules.source import Source
from datamodules.station_data import StationData
from datamodules.store import StoreLike, closing_files, open_store
from wlstme import kriging
from wlstme.evaluation.uncertainty import UNCERTAINTY_FILE
from wlstme.forecasting import readiness
from wlstme.forecasting.bundle import Trained, is_bundle, load_bundle
from wlstme.forecasting.degradation import degraded
from wlstme.forecasting.layout import as_dataset
from wlstme.forecasting.outputs import check_destination, write_forecast
from wlstme.forecasting.runtime import ExportedNetwork
from wlstme.forecasting.sites import SitesLike, read_sites, require_sites_model
from wlstme.forecasting.snapshot import Snapshot
from wlstme.models import Prediction

TILE = 32
"""Stations in a pass. Regional means cost its square, and shared halos its inverse."""
MAX_THREADS = 4


@closing_files()
def forecast(
    model: str | os.PathLike[str],
    store: StoreLike,
    out: str | os.PathLike[str] | None = None,
    *,
    at: object = None,
    sites: SitesLike | None = None,
) -> xr.Dataset:
    """Forecast the store's stations with a bundle or a run, and write `out` if it is given.

    `at` is the issue time; by default the last time with an observed target. Nothing measured or
    published after it is read. `sites` adds places with no monitor.
    """
    if out is not None:
        check_destination(Path(out), [model, store, sites])
    trained = load(Path(model))
    schema, places = trained.model.schema, pd.DataFrame()
    if sites is not None:
        require_sites_model(trained.model)
        places = read_sites(sites, schema.stations.attributes)
    dataset = open_store(store)
    try:
        whole = readiness.checked_source(schema, dataset)
        issue = readiness.issue_step(whole, schema, at)
        now = Snapshot(whole, schema, issue, trained.model.history, places)
        readiness.require_inputs(now, whole, readiness.inputs_of(trained.model))
        _note_shortcomings(now, whole)
        result = _issue(trained, now)
    finally:
        if not isinstance(store, xr.Dataset):
            dataset.close()
    if out is not None:
        write_forecast(result, Path(out))
        say(f"Wrote {out}: {_summary(result, now)}.")
    return result


def load(folder: Path) -> Trained:
    """The model of a bundle or of a run."""
    if is_bundle(folder):
        return load_bundle(folder)
    from wlstme.runs import Run

    if not (run := Run(folder)).record.exists():
        raise UserError(
            f"{folder} is not a bundle's or a run's folder. `wlstme export` makes a bundle from a "
            "run or a checkpoint."
        )
    trained = Trained.of_run(run)
    fitted = trained.model.quantiles or kriging.applies(trained.model)
    if fitted and not (folder / UNCERTAINTY_FILE).exists():
        say(
            f"Quantiles are not calibrated, nor sites kriged, because {folder} was not scored: "
            "`wlstme evaluate`."
        )
    return trained


def _issue(trained: Trained, now: Snapshot) -> xr.Dataset:
    data, sites = now.as_data(), np.flatnonzero(now.is_site)
    stations = now.stored[np.argsort(np.array(now.stations, object)[now.stored])]
    prediction = _predict(trained, data, [stations, sites], now.issue)
    inputs = readiness.inputs_of(trained.model)
    readiness.require_units(now, inputs)  # only now, when the values that it needs have been read
    flags = degraded(now, data, inputs)
    return as_dataset(trained, data, now, np.r_[stations, sites], prediction, flags)


def _predict(
    trained: Trained, data: StationData, parts: list[np.ndarray], issue: int
) -> Prediction:
    """Each part has tiles of its own, so that sites change no digit of the stations' forecasts."""
    model, shares = trained.model, trained.uncertainty.kriged
    size = TILE if isinstance(model, ExportedNetwork) else model.schema.features.tile
    groups = [
        part[members]
        for part in parts
        if part.size
        for members in geometry.compact_groups(data.graph.points[part], size)
    ]

    def one(stations: np.ndarray) -> Prediction:
        return kriging.predict(model, data, data.graph.tile(stations), issue, issue + 1, shares)

    results = [one(groups[0])]  # alone, because it computes the features that all tiles share
    with ThreadPoolExecutor(_threads() if isinstance(model, ExportedNetwork) else 1) as pool:
        results += pool.map(one, groups[1:])
    order = pd.Index(np.concatenate(groups)).get_indexer(np.concatenate(parts))
    return Prediction(
        **{
            name: np.concatenate([getattr(result, name) for result in results], axis=2)[:, :, order]
            for name, first in vars(results[0]).items()
            if first is not None
        }
    )


def _threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(limit) if limit.isdigit() else MAX_THREADS, os.cpu_count() or 1))


def _note_shortcomings(now: Snapshot, whole: Source) -> None:
    if whole.start > now.start:
        say(
            f"The store's history is short: it starts at {readiness.label(now.clock, whole.start)}, "
            f"and the model reads {now.issue - now.start + 1} steps of {now.clock}, "
            f"from {readiness.label(now.clock, now.start)}. The forecast may be less accurate."
        )
    held = set(stored_ids(now.schema, [now.stations[station] for station in now.stored]))
    if absent := [name for name in now.schema.stations.ids if name not in held]:
        say(f"Known from training but not in the store, so not forecast: {listing(absent)}.")


def _summary(result: xr.Dataset, now: Snapshot) -> str:
    clock, sites = now.clock, len(now.sites)
    local = f" ({clock.local(np.array([now.issue]))[0]} in {clock.zone})" if clock.zone else ""
    places = f"{len(now.stored)} stations" + f" and {sites} sites" * bool(sites)
    return (
        f"issued {readiness.label(clock, now.issue)}{local} for {places}, "
        f"{int(result['degraded'].sum())} degraded"
    )
