"""Forecasts without training, fine-tuning, and pretraining itself."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import wlstme
from datamodules.common.arrays import read_arrays
from datamodules.common.errors import UserError
from tests.helpers import metrics, step_of, weights
from wlstme.pretrained_files import SHIPPED
from wlstme.runs.opening import checked, new_experiment

AT = "2021-02-10T09:00"
TINY = {"hidden": 8, "fusion": 8, "steps": 6, "streams": 8, "checks": 2}


def network(frequency="1h", season=24, length=1_100):
    """A cycle with noise at four stations, and a variable `omen` that foretells that noise."""
    random, time = np.random.default_rng(0), pd.date_range("2021", periods=length, freq=frequency)
    noise = np.apply_along_axis(np.convolve, 0, random.normal(size=(length, 4)), np.ones(4), "same")
    clean = 50 + 20 * np.sin(2 * np.pi * np.arange(length) / season)[:, None] + np.zeros(4)
    variables = {"x": clean + noise, "clean": clean, "omen": 3 * noise, "other": noise[::-1]}
    coords = {"time": time, "station": list("abcd"), "lat": ("station", 50 + np.arange(4) / 10)}
    coords["lon"] = ("station", [8, 8.3, 8.1, 8.2])
    return xr.Dataset({k: (("time", "station"), v) for k, v in variables.items()}, coords)


def point(dataset, **options):
    issued = wlstme.forecast("pretrained", dataset, **{"target": "x", "at": AT} | options)
    return issued["x"].transpose("lead", "station").values


@pytest.mark.parametrize(
    ("frequency", "season"), [("15min", 96), ("1h", 24), ("1D", 7), ("7D", 52.18), ("1MS", 12)]
)
def test_the_shipped_weights_follow_a_cycle_at_any_usual_step(frequency, season):
    dataset = network(frequency, season, 600)
    found = point(dataset, at=str(dataset.time.values[-25]), horizon=24)
    assert np.abs(found - dataset["clean"].values[-24:]).mean() < 3  # a constant has 12.7


def test_a_variable_that_is_known_ahead_is_used():
    dataset, errors = network(), {}
    dataset["x"] = dataset["clean"] + 2 * dataset["omen"]
    for future in (None, ["omen"]):
        found = point(dataset, at=str(dataset.time.values[-25]), future=future)
        errors[bool(future)] = np.abs(found - dataset["x"].values[-24:]).mean()
    assert errors[True] < 0.7 * errors[False]


def test_units_order_and_later_values_do_not_matter():
    dataset = network()
    usual = point(dataset, past=["omen", "other"])
    changed = dataset.assign(x=dataset["x"] * 1_000, other=dataset["other"] * 7 + 300)
    changed = changed.where(changed.time <= np.datetime64(AT), 5.0).isel(station=[2, 0, 3, 1])
    np.testing.assert_allclose(point(changed, past=["other", "omen"]) / 1_000, usual, rtol=1e-4)


def test_stations_without_a_place_a_value_or_a_change_are_forecast():
    dataset = network().drop_vars(["lat", "lon"])
    dataset["x"][:, 0], dataset["x"][:, 1] = np.nan, 7
    issued = wlstme.forecast("pretrained", dataset, target="x")
    assert np.isfinite(issued["x_quantiles"]).all() and issued["degraded"].sel(station="a").all()
    np.testing.assert_allclose(issued["x"].sel(station="b"), 7, atol=0.05)


def test_a_station_without_a_value_follows_its_neighbours_and_a_wild_one_is_flagged():
    dataset = network()
    dataset["x"][:, 0], dataset["x"][-1, 3] = np.nan, 5_000
    dataset["lat"][3] = 60
    issued = wlstme.forecast("pretrained", dataset.isel(time=slice(-1)), target="x")["x"]
    assert np.abs(issued.sel(station="a") - issued.sel(station="b")).mean() < 3
    flagged = wlstme.forecast("pretrained", dataset, target="x")["degraded"]
    assert flagged.sel(station="d").all() and not flagged.sel(station="b").any()


def test_a_run_that_is_named_pretrained_comes_first(plume_run, plume_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pretrained").symlink_to(plume_run)
    assert wlstme.forecast("pretrained", plume_store).sizes["lead"] == 3


def test_the_command_needs_no_torch(tmp_path):
    network().to_netcdf(store := tmp_path / "s.nc")
    script = "import sys, wlstme.cli.main as m; assert not m.main() and 'torch' not in sys.modules"
    arguments = ["forecast", "pretrained", "--store", store, "--target", "x", "omen"]
    subprocess.run(
        [sys.executable, "-c", script, *arguments, "--out", tmp_path / "f.csv"], check=True
    )
    table = pd.read_csv(tmp_path / "f.csv")
    assert len(table) == 4 * 24 * 2 and (table["q0.05"] < table["q0.95"]).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": None}, "--target: clean, omen"),
        ({"target": "y"}, "no variable 'y'"),
        ({"horizon": 169}, "at most 168"),
        ({"future": ["x"]}, "leak"),
    ],
)
def test_a_task_that_cannot_be_served_is_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        point(network(), **options)


def test_a_run_takes_no_target(plume_run, plume_store):
    with pytest.raises(UserError, match="has its own"):
        wlstme.forecast(plume_run, plume_store, target="PM2.5")


def test_the_shipped_files_are_small():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 10_000_000


@pytest.fixture
def config(plume_config):
    return plume_config | {"model": "pretrained", "evaluation": {"every": 25}}


def test_fine_tuning_that_loses_is_undone_and_torch_agrees_with_the_graph(config, tmp_path, capsys):
    harmful = {"model.rate": 0.05, "model.steps": 3, "model.streams": 4, "model.checks": 1}
    run = wlstme.train(config, tmp_path, harmful, report=False)
    assert "keeping the pretrained weights" in "".join(capsys.readouterr())
    kept, shipped = (read_arrays(folder / "weights.npz") for folder in (run / "model", SHIPPED))
    assert all((kept[name] == shipped[name]).all() for name in shipped)
    store, at = config["data"]["store"], "2020-02-15"
    task = {key: config["data"][key] for key in ("past", "future", "horizon")}
    as_run = wlstme.forecast(run, store, at=at)["PM2.5"]
    as_graph = wlstme.forecast("pretrained", store, at=at, target="PM2.5", **task)["PM2.5"]
    np.testing.assert_allclose(as_run, as_graph, rtol=2e-3)


def test_a_short_record_starts_from_pretrained_weights_unless_a_model_is_named(config):
    def chosen(config):
        return new_experiment(checked(config, {"trainer.max_steps": 1}))[0].model.name

    unnamed = {"data": config["data"] | {"future": []}}
    assert chosen(unnamed) == "pretrained"
    for more in (
        {"model": "wlstme"},
        {"model": {"budget": 1}},
        {"data": {"horizon": 169}},
        {"data": {"future": "TEMP"}},
    ):
        assert chosen([unnamed, more]) == "wlstme"


def test_such_a_run_trains_and_resumes_by_the_same_command(config, tmp_path):
    unnamed = {"data": config["data"] | {"future": []}}
    for steps in (1, 2):
        wlstme.train(unnamed, tmp_path, {"trainer.max_steps": steps}, test=False)
        assert step_of(tmp_path) == steps
    assert wlstme.load_model(tmp_path).settings.name == "pretrained"


def test_a_run_forecasts_a_site_like_the_station_beside_it(config, tmp_path):
    run, store = (
        wlstme.train(config, tmp_path, {"model.steps": 0}, report=False),
        config["data"]["store"],
    )
    place = xr.load_dataset(store).isel(station=0)
    sites = pd.DataFrame(
        {"station": ["new"], "lat": [float(place.lat) + 1e-4], "lon": [float(place.lon)]}
    )
    issued = wlstme.forecast(run, store, sites=sites, at="2020-02-15")["PM2.5"]
    np.testing.assert_allclose(issued.sel(station="new"), issued.sel(station="S00000"), rtol=0.15)


@pytest.fixture(scope="module")
def pretraining(plume_store):
    return {
        "stores": [str(plume_store)],
        "simulated": 2,
        "model": TINY,
        "trainer": {"precision": "32-true"},
    }


@pytest.fixture(scope="module")
def pretrained(pretraining, tmp_path_factory):
    return wlstme.pretrain(pretraining, tmp_path_factory.mktemp("pretraining") / "run")


def test_own_weights_forecast_and_gain_from_fine_tuning(pretrained, config, tmp_path):
    assert np.isfinite(wlstme.forecast(pretrained, network(), target="x", horizon=5)["x"]).all()
    own = {"model.weights": str(pretrained), "model.rate": 0.01, "model.checks": 1}
    start, tuned = (
        metrics(wlstme.train(config, tmp_path / str(n), own | {"model.steps": n}, report=False))[
            "mae"
        ]
        for n in (0, 40)
    )
    assert tuned < 0.98 * start


def test_pretraining_resumes_exactly(pretraining, pretrained, tmp_path):
    wlstme.pretrain(pretraining, tmp_path, {"trainer.max_steps": 4})
    wlstme.pretrain(pretraining, tmp_path)
    np.testing.assert_array_equal(weights(tmp_path), weights(pretrained))


@pytest.mark.slow
def test_two_ranks_pretrain_like_one(pretraining, pretrained, tmp_path):
    wlstme.pretrain(pretraining, tmp_path, {"trainer.devices": 2})
    np.testing.assert_allclose(weights(tmp_path), weights(pretrained), atol=2e-4)


def test_a_pretraining_run_is_not_taken_for_another(pretraining, pretrained, config):
    with pytest.raises(UserError, match="differs in simulated"):
        wlstme.pretrain(pretraining, pretrained, {"simulated": 3})
    with pytest.raises(UserError, match="a run of `wlstme pretrain`"):
        wlstme.train(config, pretrained)


def test_weights_of_a_newer_format_are_refused(pretrained, tmp_path):
    described = json.loads((pretrained / "model/pretrained.json").read_text())
    (tmp_path / "model").mkdir()
    (tmp_path / "model/pretrained.json").write_text(json.dumps(described | {"version": 2}))
    with pytest.raises(UserError, match="newer"):
        wlstme.forecast(tmp_path, network(), target="x")
