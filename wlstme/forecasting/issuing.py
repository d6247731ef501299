"""Running a model on a snapshot, tile by tile."""

import numpy as np
import pandas as pd
import xarray as xr

from datamodules import geometry
from datamodules.common.parallel import MOST_THREADS, thread_pool
from datamodules.station_data import StationData
from wlstme import kriging
from wlstme.bundles.bundle import Trained
from wlstme.forecasting.dataset import as_dataset
from wlstme.forecasting.degradation import reasons
from wlstme.forecasting.snapshot import Snapshot
from wlstme.inference.issuing import joined
from wlstme.models import Prediction


def issue_forecast(
    trained: Trained, now: Snapshot, outages: dict[str, str], scenarios: bool = False
) -> xr.Dataset:
    """The calibrated and flagged forecast of the snapshot's stations and sites."""
    data, sites = now.as_data(), np.flatnonzero(now.is_site)
    stations = now.stored[np.argsort(np.array(now.stations, object)[now.stored])]
    prediction = _predict(trained, data, [stations, sites], now.issue)
    why = reasons(now, data, trained.model, outages)
    return as_dataset(trained, data, now, np.r_[stations, sites], prediction, why, scenarios)


def _predict(
    trained: Trained, data: StationData, parts: list[np.ndarray], issue: int
) -> Prediction:
    """Each part has tiles of its own, so that sites change no digit of the stations' forecasts."""
    model, shares = trained.model, trained.uncertainty.kriged
    size = model.thread_tile or model.schema.features.tile
    groups = [
        part[members]
        for part in parts
        if part.size
        for members in geometry.compact_groups(data.graph.points[part], size)
    ]

    def one(stations: np.ndarray) -> Prediction:
        return kriging.predict(model, data, data.graph.tile(stations), issue, issue + 1, shares)

    results = [one(groups[0])]  # alone, because it computes the features that all tiles share
    with thread_pool(MOST_THREADS if model.thread_tile else 1) as pool:
        results += pool.map(one, groups[1:])
    order = pd.Index(np.concatenate(groups)).get_indexer(np.concatenate(parts))
    return joined(results, 2, np.s_[:, :, order])
