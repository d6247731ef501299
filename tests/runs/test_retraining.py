"""A store that has grown, and the final fit."""

import json

import numpy as np
import pytest
import xarray as xr

import wlstme
from tests.helpers import files
from wlstme import UserError
from wlstme.cli.main import main
from wlstme.runs.folder import Run


def network(path, steps, change=600):
    """`y` follows `x`, with the other sign from step `change` on."""
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 1_500, 3))
    y = np.where(np.arange(1_500)[:, None] < change, x, -x) + 0.1 * noise
    times = np.datetime64("2020-01-01T00", "s") + np.arange(1_500) * np.timedelta64(1, "h")
    variables = {"x": (("time", "station"), x), "y": (("time", "station"), y)}
    whole = xr.Dataset(variables, {"time": times, "station": list("ABC")})
    whole.isel(time=slice(steps)).to_netcdf(path)
    return str(path)


def config(store):
    data = {"store": store, "targets": "y", "future": "x", "horizon": 2}
    return {"data": data, "model": {"name": "linear", "neighbours": 0}}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    return wlstme.train(config(network(folder / "old.nc", 300)), folder / "old", report=False)


def test_the_verdict_is_on_times_that_neither_model_learned_from(old, tmp_path, capsys):
    store, before = network(tmp_path / "new.nc", 1_500, change=300), files(old)
    assert main(["retrain", str(old), "--store", store, "--out", str(tmp_path / "new")]) == 0
    assert "The retrained model beats the one in service" in capsys.readouterr().err
    split = Run(tmp_path / "new").experiment().data.split
    assert Run(old).experiment().data.split.end < split.validation < split.test
    verdict = json.loads((tmp_path / "new/retraining.json").read_text())
    found = verdict["targets"]["y"]
    assert verdict["better"] and found["significant"] and found["retrained"] < found["in service"]
    assert found["count"] == 3 * (399 + 398)  # the last third of the newer hours, at two leads
    assert files(old) == before


def test_a_worse_model_is_called_worse(old, tmp_path, capsys):
    store = network(tmp_path / "new.nc", 600)
    new = wlstme.retrain(old, store, tmp_path / "new", {"model": "climatology"})
    assert json.loads((new / "retraining.json").read_text())["better"] is False
    wlstme.retrain(old, network(tmp_path / "newer.nc", 700), new, {"model": "climatology"})
    assert "To use the store up to 2020-01-30T03:00:00" in capsys.readouterr().err


def test_a_store_of_only_the_newest_times_is_refused(old, tmp_path):
    whole = xr.load_dataset(network(tmp_path / "whole.nc", 900))
    whole.isel(time=slice(-20, None)).to_netcdf(tmp_path / "recent.nc")
    with pytest.raises(UserError, match="a store with the earlier data too"):
        wlstme.retrain(old, tmp_path / "recent.nc", tmp_path / "new")


def test_a_store_without_the_earlier_times_is_pointed_out(old, tmp_path, capsys):
    whole = xr.load_dataset(network(tmp_path / "whole.nc", 900))
    whole.isel(time=slice(240, None)).to_netcdf(tmp_path / "recent.nc")
    wlstme.retrain(old, tmp_path / "recent.nc", tmp_path / "new")
    assert "recent.nc begins at 2020-01-11T00:00:00" in capsys.readouterr().err


def test_a_final_fit_learns_from_the_newest_times(old, tmp_path):
    with pytest.raises(UserError, match=r"no target after.*--final"):
        wlstme.retrain(old, network(tmp_path / "same.nc", 300), tmp_path / "new")
    forecasts = {}
    for change in (540, 600):  # the stores differ only in the times that are compared on
        store = network(tmp_path / f"{change}.nc", 600, change)
        new = wlstme.retrain(old, store, tmp_path / str(change), final=True)
        assert not (new / "test").exists() and (new / "uncertainty.json").exists()
        for name, run in {"final": new, "trial": new / "trial"}.items():
            issued = wlstme.forecast(run, tmp_path / "same.nc", at="2020-01-10")
            forecasts[name, change] = issued["y"].values
    np.testing.assert_array_equal(forecasts["trial", 540], forecasts["trial", 600])
    assert np.abs(forecasts["final", 540] - forecasts["final", 600]).max() > 0.05
    assert wlstme.export(new, tmp_path / "bundle").is_dir()


def test_a_final_network_is_refitted_up_to_the_last_time(plume_config, tmp_path):
    run = Run(wlstme.train(plume_config, tmp_path, {"final": True, "model.refit": 0}))
    assert run.load_model().refitted and run.experiment().data.split.test is None
    assert wlstme.train(run.config, tmp_path) == tmp_path


def test_train_says_that_the_store_has_grown(old, tmp_path, capsys):
    wlstme.train(config(network(tmp_path / "same.nc", 300)), old, report=False)
    assert "retrain" not in capsys.readouterr().err
    wlstme.train(config(network(tmp_path / "grown.nc", 400)), old, report=False)
    assert f"wlstme retrain {old} --store {tmp_path / 'grown.nc'}" in capsys.readouterr().err
