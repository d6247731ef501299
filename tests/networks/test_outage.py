"""An outage in training looks as one does in service."""

import numpy as np
import pytest
import torch

from datamodules.station_data import StationData, source_for
from wlstme.stream_model import as_batch


def batch_of(model, dataset):
    data = StationData(model.schema, source_for(model.schema, dataset))
    start = data.source.start + 500
    window = as_batch(data.window(data.tiles[0], start, start + 1))
    return {name: torch.tensor(array) for name, array in window.items()}


@pytest.mark.parametrize("name", ["RAIN", "TEMP", "wind_u"])
def test_a_withheld_input_is_as_if_its_feed_had_stopped(network, untrained, name):
    model = untrained(network)[2]
    outage = {
        "outage": torch.tensor([model.schema.inputs.index(name)]),
        "covered": torch.tensor([99]),
    }
    withheld = model.forecaster.outage(batch_of(model, network) | outage)
    network[name][480:] = np.nan
    stopped = batch_of(model, network)
    for key in ("series", "future"):
        torch.testing.assert_close(withheld[key], stopped[key], equal_nan=True)


@pytest.mark.parametrize("covered", [0, 8, 10])
def test_a_late_run_ends_all_weather_at_one_lead(network, untrained, covered):
    model = untrained(network, {"data.horizon": 10})[2]
    rows, weather = covered + 1, model.forecaster.sizes.layout.weather
    batch = batch_of(model, network.fillna(1)) | {"outage": torch.tensor([-1])}
    late = model.forecaster.outage(batch | {"covered": torch.tensor([covered])})
    known = late["future"][0, :, :, :weather].isfinite()
    assert known[:, :rows].all() and not known[:, rows:].any()
    torch.testing.assert_close(late["series"], batch["series"], equal_nan=True)
