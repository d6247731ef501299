"""Whole trainings on small and awkward networks."""

import gc
import json

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import wlstme
from datamodules.simulate.plume import plume
from wlstme.nn.preparation import prepare
from wlstme.runs.folder import Run
from wlstme.stream_model import as_batch

SPLIT = {"data.split": {"validation": "2020-01-17", "test": "2020-01-21"}}


@pytest.fixture
def train(configure, tmp_path):
    def train(dataset, overrides=(), test=False):
        out = tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}"
        return Run(wlstme.train(configure(dataset, overrides), out, test=test))

    return train


def weights(run):
    return torch.cat([w.flatten() for w in run.load_model().forecaster.state_dict().values()])


def test_the_same_seed_gives_the_same_weights_in_any_station_order(network, train):
    first = weights(train(network))
    shuffled = network.isel(station=[3, 7, 0, 5, 1, 6, 2, 4]).transpose("station", "time")
    assert torch.equal(first, weights(train(shuffled)))
    assert not torch.equal(first, weights(train(network, {"seed": 1})))


def test_the_test_period_changes_neither_scalers_nor_weights(network, train):
    first = train(network, SPLIT)
    for variable in network.data_vars:
        network[variable].loc["2020-01-21":] *= 1000
    second = train(network, SPLIT)
    assert first.schema().scales == second.schema().scales
    assert first.schema().stations == second.schema().stations
    assert torch.equal(weights(first), weights(second))
    losses = [
        pd.read_csv(run.history)["validation/loss"].dropna().tolist() for run in (first, second)
    ]
    assert losses[0] == losses[1]


def test_a_held_out_station_changes_no_weight(network, train):
    first = weights(train(network, {"data.hold_out": ["S00002"]}))
    for variable in network.data_vars:
        network[variable][:, 2] *= 9
    assert torch.equal(first, weights(train(network, {"data.hold_out": ["S00002"]})))


def _set(variable, index, value):
    def change(network):
        network[variable].values[index] = value
        return network

    return change


def _one_spot(network):
    return network.assign_coords(lat=network.lat * 0 + 40, lon=network.lon * 0 + 10)


def _attributes(network):
    elevation = ("station", [5, np.nan, 80, 12, 0, 7, 300, 9])
    return network.assign(
        elevation=elevation, kind=("station", np.array([*list("aabbaab"), ""], object))
    )


def _monthly(network):
    return network.assign_coords(time=pd.date_range("1970-01-01", periods=600, freq="MS"))


AWKWARD = {
    "one station without coordinates": (
        lambda n: n.isel(station=[0]).drop_vars(["lat", "lon"]),
        {},
    ),
    "three stations for twelve neighbours": (lambda n: n.isel(station=[0, 1, 2]), {}),
    "all stations at one spot": (_one_spot, {}),
    "an infinite covariate": (_set("TEMP", np.s_[100, 1], np.inf), {}),
    "a station with no data in training": (
        _set("PM2.5", np.s_[:520, 3], np.nan),
        {"model.loss": "nse"},
    ),
    "a constant target": (_set("PM2.5", np.s_[:], 4), {}),
    "blank attributes": (_attributes, {"data.static": ["elevation", "kind"]}),
    "no covariates": (lambda n: n, {"data.past": [], "data.future": []}),
    "no wind": (lambda n: n, {"data.future": ["TEMP"], "model.loss": "mse"}),
    "wind by other names": (
        lambda n: n.rename(wind_u="u", wind_v="v"),
        {"data.future": [], "data.wind": ["u", "v"]},
    ),
    "two targets": (lambda n: n, {"data.targets": ["PM2.5", "TEMP"], "data.future": []}),
    "no target history": (lambda n: n, {"data.target_history": False, "data.horizon": 0}),
    "calendar months": (_monthly, {"data.horizon": 1}),
    "absent rows": (lambda n: n.drop_isel(time=range(100, 220)), {}),
    "chosen stations": (_set("PM2.5", np.s_[:, 0], 1e6), {"data.stations": ["S00004", "S00001"]}),
    "uneven tiles": (lambda n: n, {"model.tile": 3}),
    "the paper's network": (lambda n: n, {"model.name": "wlstme-paper"}),
    "the paper's network without history": (
        lambda n: n,
        {"model.name": "lstme", "data.target_history": False},
    ),
    "a network of one's own": (
        lambda n: n,
        {
            "model.name": "examples.gru.Gru",
            "model.options.hidden": 8,
            "model.quantiles": [0.1, 0.9],
        },
    ),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_networks_train_and_forecast(network, train, case):
    change, overrides = AWKWARD[case]
    run = train(change(network), overrides)
    model, data = run.load_model(), run.open_data()
    assert weights(run).isfinite().all()
    assert not torch.equal(
        weights(run), torch.cat([w.flatten() for w in model.build(0).state_dict().values()])
    )
    point = model.predict(data, data.tiles[0], data.source.stop - 30, data.source.stop).point
    assert np.isfinite(point).all() and 0 <= point[..., 0].min() <= point[..., 0].max() < 500


def test_rain_that_training_never_saw_changes_nothing(network, train):
    network["RAIN"][:] = 0
    dry = train(network, SPLIT, test=True)
    network["RAIN"].loc["2020-01-22":] = 3
    wet = train(network, SPLIT, test=True)
    predictions = [xr.open_zarr(run.test / "predictions.zarr")["PM2.5"] for run in (dry, wet)]
    xr.testing.assert_equal(*predictions)
    assert np.isfinite(predictions[1][:-3]).all()


def test_own_edges_replace_the_nearest_neighbours(network, train, tmp_path):
    edges = tmp_path / "edges.csv"
    edges.write_text("Source;Target;length\nS00005;S00001;3,5\nS00002;S00001;1,5\nS00001;S00000;\n")
    run = train(network.drop_vars(["lat", "lon"]), {"data.edges": str(edges)})
    edges.unlink()
    graph = run.open_data().graph
    assert graph.neighbours.tolist() == [[1, -1], [2, 5]] + [[-1, -1]] * 6
    assert graph.tile(np.arange(8)).arrays["edges"][:2, :, -1].tolist() == [[0, 0], [-1, 1]]
    assert weights(run).isfinite().all()


def test_a_store_and_a_target_are_enough(network, tmp_path):
    network.assign(empty=network["TEMP"] * np.nan).to_netcdf(store := tmp_path / "store.nc")
    config = {"data": {"store": store, "targets": "PM2.5"}}
    run = Run(wlstme.train(config, tmp_path / "run", ["--trainer.max_steps", "2"], test=False))
    data = run.experiment().data
    assert (data.past, data.wind, data.horizon) == (
        ["RAIN", "TEMP", "wind_u", "wind_v"],
        ("wind_u", "wind_v"),
        24,
    )


def test_checkpoints_load_safely_and_hold_the_runs_model(plume_run):
    for name in ("best", "last"):
        assert torch.load(plume_run / f"checkpoints/{name}.ckpt", weights_only=True)["global_step"]
    loaded = wlstme.load_model(plume_run / "checkpoints/best.ckpt").forecaster.state_dict()
    torch.testing.assert_close(loaded, Run(plume_run).load_model().forecaster.state_dict())


def test_on_the_plume_neighbours_help_and_upwind_ones_count_most(train):
    network = plume(stations=30, steps=2_000).compute()
    quick = {
        "model.steps": 300,
        "model.hidden": 32,
        "model.weight_decay": 0.05,
        "data.past": ["wind_u", "wind_v"],
        "data.future": [],
    }
    run, alone = (
        train(network, quick, test=True),
        train(network, quick | {"model.neighbours": 0}, test=True),
    )
    errors = [
        json.loads((r.test / "metrics.json").read_text())["PM2.5"]["mae"] for r in (run, alone)
    ]
    assert errors[0] < 0.9 * errors[1]

    forecaster, data = run.load_model().forecaster, run.open_data()
    window = data.window(data.tiles[0], data.source.stop - 300, data.source.stop)
    batch = {name: torch.tensor(array) for name, array in as_batch(window).items()}
    inputs, _ = prepare(batch, data.layout)
    weight = forecaster.members[0].weighting.weights(inputs).mean(2).detach()
    wind = torch.nn.functional.normalize(inputs.history[..., list(data.layout.wind)], dim=-1)
    cosine = torch.einsum("btc,bkc->btk", wind, inputs.edges[..., 2:4])
    assert weight[cosine > 0.7].mean() > 1.3 * weight[cosine < -0.7].mean()


def test_a_netcdf_store_can_be_rewritten_after_a_command(network, configure, tmp_path):
    config = configure(network) | {"model": "persistence"}
    gc.disable()
    try:
        run = wlstme.train(config, tmp_path / "run")
        wlstme.forecast(run, config["data"]["store"])
        network.isel(time=slice(100)).to_netcdf(config["data"]["store"])
    finally:
        gc.enable()
    assert wlstme.open_store(config["data"]["store"]).sizes["time"] == 100
