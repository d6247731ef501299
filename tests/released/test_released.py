"""What each release stored opens in this code, resumes, and gives the same forecasts."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import wlstme
from tests.released.make_archive import ISSUED, MODELS

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
NETWORKS = [name for name, settings in MODELS.items() if "steps" in settings]
HERE = {"data.store": "store.zarr"}


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name.split(".")[0])
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as packed:
        packed.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(unpacked, tmp_path, monkeypatch):
    shutil.copytree(unpacked, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def assert_forecasts_as_released(model, name):
    wlstme.forecast(model, "store.zarr", "now.csv", at=ISSUED)
    then = pd.read_csv(f"{name}/forecast.csv").drop(columns="degraded")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[then.columns], then, rtol=1e-3, atol=1e-3)


def stored_values(store):
    with wlstme.open_store(store) as dataset:
        return dataset["PM2.5"].to_series().swaplevel().sort_index()


def test_a_store_opens_whole_and_takes_an_append():
    table = pd.read_csv("table.csv", parse_dates=["time"])
    expected = table.set_index(["station", "time"])["PM2.5"].sort_index()
    earlier = expected[expected.index.get_level_values("time") < "2020-01-17"]
    np.testing.assert_allclose(stored_values("store.zarr"), earlier, rtol=1e-6)
    wlstme.ingest("table.csv", out="store.zarr", append=True)
    np.testing.assert_allclose(stored_values("store.zarr"), expected, rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_run_its_bundle_and_a_new_export_forecast_as_released(name):
    wlstme.export(f"{name}/run", "exported")
    for model in (f"{name}/run", f"{name}/bundle", "exported"):
        assert_forecasts_as_released(model, name)


@pytest.mark.parametrize("name", MODELS)
def test_a_run_is_scored_as_released(name):
    then = json.loads(Path(name, "run/test/metrics.json").read_text())["PM2.5"]
    predicted = xr.load_dataset(f"{name}/run/test/predictions.zarr")
    results = wlstme.evaluate(f"{name}/run", overrides=HERE)
    assert results.folder == Path(name, "run/test")
    for score in {"mae", "rmse", "count", "skill", "coverage_90"} & set(then):
        assert results.metrics["PM2.5"][score] == pytest.approx(then[score], rel=1e-3)
    now = xr.load_dataset(f"{name}/run/test/predictions.zarr")
    for variable, values in predicted.items():
        np.testing.assert_allclose(now[variable], values, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_the_same_command_finds_a_run_trained_and_draws_its_page(name):
    Path(name, "run/test/own.txt").touch()  # which scoring anew would remove
    wlstme.train(f"{name}/experiment.json", f"{name}/run")
    assert Path(name, "run/test/own.txt").exists()
    assert Path(name, "run/report.html").is_file()
    assert_forecasts_as_released(f"{name}/run", name)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_half_trained_run_resumes_to_the_released_forecasts(name):
    wlstme.train(f"{name}/experiment.json", f"{name}/half")
    assert_forecasts_as_released(f"{name}/half", name)


def test_results_are_compared_with_each_other():
    overall = wlstme.compare([f"{name}/run" for name in MODELS]).overall.set_index("model")
    for name in ("wlstme", "gbm"):
        then = json.loads(Path(name, "run/test/metrics.json").read_text())["PM2.5"]
        assert overall.loc[name, "mae"] == pytest.approx(then["mae"], rel=1e-4)
