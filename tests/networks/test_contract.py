"""What every model promises, whatever its kind. A new built-in model joins by itself."""

import runpy
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr

import wlstme
from datamodules.station_data import StationData, source_for
from tests.baselines.small_chronos import small_chronos  # noqa: F401
from wlstme import networks, registry
from wlstme.bundles.parity import example_data
from wlstme.inference.isolation import require_isolation
from wlstme.registry import MODELS, model_class
from wlstme.runs.folder import Run

EXAMPLES = ["examples.gru.Gru", "examples.graph_attention.GraphAttention"]
SMALL = {
    "wlstme": {"hidden": 8, "warm_up": 6},
    "graph-wavenet": {"hidden": 4, "dilations": [1, 2], "window": 4},
    "staeformer": {"hidden": 4, "adaptive": 4, "feed_forward": 8, "layers": 1, "window": 4},
    "gbm": {"trees": 5, "samples": 1_000},
    "mlp": {"epochs": 2},
    "svr": {"samples": 200},
    "raw": {"variables": ["TEMP"]},
    "chronos": {"context": 32, "tile": 4},
}
AT = "2020-01-24T09:00:00"


@pytest.fixture(scope="module")
def dataset(_network):
    dataset = _network.copy(deep=True)
    del dataset["TEMP"].attrs["units"]  # so that `raw` takes it for the target
    dataset["PM2.5"][100:160, 2] = dataset["PM2.5"][540:570, 5] = np.nan
    dataset["TEMP"][555:565, 4] = np.nan
    return dataset


@pytest.fixture(scope="module", params=[*MODELS, *EXAMPLES])
def run(request, dataset, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("contract")
    dataset.to_netcdf(store := folder / "store.nc")
    model = {"name": name} | SMALL.get(name, {})
    if model_class(name).distributed:
        model |= {"steps": 4, "checks": 1, "members": 1, "streams": 4}
    if name == "chronos":
        model["weights"] = str(request.getfixturevalue("small_chronos"))
    data = {"store": str(store), "targets": ["PM2.5"], "horizon": 3, "hold_out": ["S00007"]}
    data |= {"past": ["RAIN"], "future": ["TEMP", "wind_u", "wind_v"]}
    data["split"] = {"validation": "2020-01-22", "test": "2020-01-24", "end": "2020-01-24"}
    config = {"data": data, "model": model, "trainer": {"precision": "32-true"}}
    return wlstme.train(config, folder / "run", report=False)


@pytest.fixture(scope="module")
def model(run):
    return wlstme.load_model(run)


def forecast(model, dataset):
    """The point forecast at the stations that were trained on."""
    issue = int(model.schema.clock.steps(np.array([AT], "datetime64[s]"))[0])
    source = source_for(model.schema, dataset)
    data = StationData(model.schema, source, np.isin(source.stations, "S00007"))
    found = model.predict(data, data.graph.tile(np.arange(len(source.stations))), issue, issue + 1)
    assert np.isfinite(found.point).all() and found.point.min() >= 0
    return found.point[:, :, :7]


def test_no_forecast_changes_with_later_inputs_other_streams_or_tiles(model):
    require_isolation(model, example_data(model))


def test_its_bundle_forecasts_what_it_was_scored_on(run, model):
    store = Run(run).experiment().data.store
    issued = wlstme.forecast(wlstme.export(run, run.parent / "bundle"), store=store, at=AT)
    scored = xr.load_dataset(run / "test/predictions.zarr").sel(time=AT, station=issued.station)
    for name in ["PM2.5", *["PM2.5_quantiles"] * bool(model.quantiles)]:
        expected = scored[name].transpose(*issued[name].dims)
        np.testing.assert_allclose(issued[name], expected, rtol=1e-3, atol=1e-2)
    if model.quantiles:
        assert (scored["PM2.5_quantiles"].diff("quantile") >= 0).all()


def test_neither_a_hidden_nor_a_new_station_changes_a_forecast(model, dataset):
    new = dataset.isel(station=[0]).assign_coords(station=["new"]) + 5
    changed = xr.concat([dataset, new], "station")
    for name in changed.data_vars:
        changed[name].loc[:, "S00007"] += 50
    np.testing.assert_allclose(forecast(model, changed), forecast(model, dataset), 1e-4, 1e-3)


def test_an_absent_station_is_still_forecast(model, dataset):
    assert forecast(model, dataset.isel(station=slice(1, None))).shape == (1, 3, 7, 1)


def test_one_file_adds_a_model(tmp_path):
    source = (Path(networks.__file__).parent / "stid.py").read_text().replace("Stid", "MyModel")
    (tmp_path / "my_model.py").write_text(source)
    with patch.object(networks, "__path__", [*networks.__path__, str(tmp_path)]):
        added = runpy.run_path(registry.__file__)["model_class"]("my-model")
    assert added.__name__ == "MyModel" and added.runtime == "window"


def test_the_manual_shows_an_example_that_is_run_here():
    top = Path(__file__).parents[2]
    source = (top / "examples/gru.py").read_text()
    assert source in (top / "docs/own-models.md").read_text(encoding="utf-8")
