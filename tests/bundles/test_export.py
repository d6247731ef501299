import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import wlstme
from wlstme import UserError
from wlstme.bundles.bundle import load_bundle, read_metadata, seal
from wlstme.bundles.parity import example_data, require_parity
from wlstme.models import Prediction

OWN = "tests.bundles.own_models"


def tiny_run(config, folder, model, **data):
    return wlstme.train([config, {"data": data, "model": model}], folder)


def assert_matches_test_period(bundle, run, store, positions):
    """Within 0.01% of a standard deviation, at the stations that the bundle forecasts."""
    stored = xr.open_zarr(run / "test" / "predictions.zarr", decode_timedelta=False)
    for time in stored["time"].values[positions]:
        found = wlstme.forecast(bundle, store, at=time)
        assert set(stored.data_vars) == {n for n in found.data_vars if "observed" not in n}
        for name in stored.data_vars:
            expected = stored[name].sel(time=time, station=found["station"].values)
            np.testing.assert_allclose(found[name], expected, atol=2e-3, equal_nan=False)


def test_a_bundle_matches_the_runs_predictions_across_anchors(bundle, office_run, store):
    assert_matches_test_period(bundle, office_run, store, slice(0, 110, 11))


def test_a_run_forecasts_like_its_bundle(bundle, office_run, store, at):
    direct, exported = (wlstme.forecast(model, store, at=at) for model in (office_run, bundle))
    xr.testing.assert_allclose(direct, exported, atol=2e-3)


def test_a_bundle_describes_itself_and_names_no_path(bundle, office_run, plume_store):
    assert sorted(path.name for path in bundle.iterdir()) == ["bundle.json", "model.onnx"]
    metadata = read_metadata(bundle)
    assert metadata["variables"]["targets"] == {"PM2.5": "µg/m³"}
    assert metadata["periods"]["training"].startswith("2020-01-01")
    assert metadata["scores"] == json.loads((office_run / "test" / "metrics.json").read_text())
    for path in bundle.iterdir():
        for folder in (plume_store.parent, office_run, wlstme.__path__[0]):
            assert str(folder).encode() not in path.read_bytes()


def test_a_bundle_needs_neither_torch_nor_its_run_nor_the_users_code(plume_config, tmp_path, at):
    store = shutil.copy(plume_config["data"]["store"], tmp_path / "training.nc")
    model = {"name": f"{OWN}.Gru", "steps": 4, "checks": 1, "quantiles": [0.1, 0.9]}
    run = tiny_run(plume_config, tmp_path / "run", model, store=str(store))
    expected = wlstme.forecast(run, store, at=at)
    store.rename(tmp_path / "live.nc")
    wlstme.export(run, tmp_path / "bundle")
    shutil.rmtree(run)
    script = (
        "import os, sys; from wlstme.cli.main import main;"
        f"main('forecast bundle --store live.nc --out out.nc --at {at}'.split());"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1';"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    assert "onnxruntime" in modules
    assert not {"torch", "wlstme.networks.base.model", OWN} & set(modules)
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc"), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("wlstme-paper", {"targets": ["PM2.5", "RAIN"], "past": []}),
        ("lstme", {"past": ["TEMP", "wind_u", "wind_v"], "future": [], "horizon": 1}),
        ("lstm", {"target_history": False, "horizon": 0}),
        ("wlstme", {"target_history": False, "horizon": 0}),
    ],
)
def test_every_network_exports(plume_config, store, tmp_path, name, data):
    model = {"name": name, "hidden": 8, "steps": 4, "checks": 1, "warm_up": 12}
    model |= {"frequencies": 2} if name == "wlstme" else {}
    run = tiny_run(plume_config, tmp_path / "run", model, **data)
    assert_matches_test_period(wlstme.export(run, tmp_path / "bundle"), run, store, [0, 77])


@pytest.mark.parametrize("name", ["persistence", "climatology", "linear", "svr", "gbm", "mlp"])
def test_every_other_model_forecasts_from_its_run_and_its_bundle(
    plume_config, store, tmp_path, name
):
    run = tiny_run(plume_config, tmp_path / "run", name, horizon=1)
    bundle = wlstme.export(run, tmp_path / "bundle")
    assert (bundle / "model.onnx").exists() == (name == "mlp")
    for model in (run, bundle):
        assert_matches_test_period(model, run, store, [50])


def test_an_unfaithful_export_leaves_the_earlier_bundle(plume_config, bundle, tmp_path):
    run = tiny_run(plume_config, tmp_path / "run", {"name": f"{OWN}.Branching", "steps": 2})
    earlier = shutil.copytree(bundle, tmp_path / "bundle")
    with pytest.raises(UserError, match=r"nothing was written.*deviations off"):
        wlstme.export(run, earlier)
    assert read_metadata(earlier) == read_metadata(bundle)
    assert sorted(path.name for path in tmp_path.glob("*bundle*")) == ["bundle"]


def stand_in(model, forecast):
    def predict(data, tile, start, stop):
        return Prediction(forecast(tile.stations).reshape(1, 1, -1, 1))

    return SimpleNamespace(schema=model.schema, history=1, forecast_seconds=0, predict=predict)


def test_parity_fails_for_forecasts_that_depend_on_the_tile(bundle):
    model = load_bundle(bundle).model
    data, own = example_data(model), stand_in(model, lambda stations: 10.0 * stations)
    assert require_parity(own, own, data) == 0
    pooling = stand_in(model, lambda stations: 10.0 * stations - stations.mean())
    with pytest.raises(UserError, match="standard deviations off"):
        require_parity(pooling, pooling, data)


def test_parity_allows_rounding_in_huge_forecasts_but_no_more(bundle):
    model = load_bundle(bundle).model
    data, std = example_data(model), model.schema.scales["PM2.5"].std

    def constant(value):
        return stand_in(model, lambda stations: np.full(len(stations), value))

    require_parity(constant(1_000 * std), constant(1_000.01 * std), data)
    with pytest.raises(UserError, match="standard deviations off"):
        require_parity(constant(3 * std), constant(3.01 * std), data)


def test_a_users_plain_model_forecasts_only_from_its_run(plume_config, store, at, tmp_path):
    run = tiny_run(plume_config, tmp_path / "run", f"{OWN}.Plain")
    assert np.isfinite(wlstme.forecast(run, store, at=at)["PM2.5"]).all()
    with pytest.raises(UserError, match="code of your own"):
        wlstme.export(run, tmp_path / "bundle")


def test_a_bundle_cannot_name_a_class_to_import(bundle, store, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    seal(copy, read_metadata(copy) | {"runtime": "plain", "model": {"name": f"{OWN}.Plain"}})
    with pytest.raises(UserError, match="does not have"):
        wlstme.forecast(copy, store)


def test_a_checkpoint_gets_its_own_calibration(office_run, bundle, store, at, tmp_path):
    import torch

    run = shutil.copytree(office_run, tmp_path / "run")
    best = read_metadata(wlstme.export(run / "checkpoints" / "best.ckpt", tmp_path / "best"))
    assert best["scores"] == read_metadata(bundle)["scores"]
    checkpoint = torch.load(run / "checkpoints" / "best.ckpt", weights_only=True)
    for name, weight in checkpoint["state_dict"].items():
        if name.startswith("average."):
            weight *= 0.5
    del checkpoint["refit"]  # as before a refit, where a checkpoint's own weights are calibrated
    torch.save(checkpoint, other := run / "checkpoints" / "other.ckpt")
    with pytest.raises(UserError, match="--store"):
        wlstme.export(other, tmp_path / "other", store=tmp_path / "gone.nc")
    metadata = read_metadata(wlstme.export(other, tmp_path / "other"))
    ours, theirs = (one["uncertainty"]["targets"]["PM2.5"] for one in (metadata, best))
    assert metadata["scores"] is None
    assert [e["value"] for e in ours["events"]] == [e["value"] for e in theirs["events"]]
    assert ours["factors"] and ours["factors"] != theirs["factors"]


def test_an_unscored_run_is_calibrated_for_its_bundle(office_run, bundle, tmp_path):
    run = shutil.copytree(office_run, tmp_path / "run")
    (run / "uncertainty.json").unlink()
    metadata = read_metadata(wlstme.export(run, tmp_path / "bundle"))
    assert metadata["uncertainty"] == read_metadata(bundle)["uncertainty"]


def test_a_lone_checkpoint_exports_and_says_it_is_uncalibrated(
    office_run, bundle, store, at, tmp_path, capsys
):
    lone = shutil.copy(office_run / "checkpoints" / "best.ckpt", tmp_path)
    exported = wlstme.export(lone, tmp_path / "bundle")
    assert "not calibrated" in capsys.readouterr().err
    ours, theirs = (wlstme.forecast(model, store, at=at)["PM2.5"] for model in (exported, bundle))
    xr.testing.assert_allclose(*(found.drop_sel(station="S00007") for found in (ours, theirs)))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model.onnx", lambda data: data[:-100], "model.onnx is cut short"),
        ("model.onnx", lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:], "changed"),
        ("model.onnx", None, "model.onnx is missing"),
        ("bundle.json", None, "bundle.json is missing"),
        ("bundle.json", lambda data: data[:500], "bundle.json is damaged"),
        ("bundle.json", lambda data: b"[]", "bundle.json is damaged"),
        ("bundle.json", lambda data: data.replace(b'"horizon": 3', b'"horizon": 2'), "edited"),
        ("bundle.json", lambda data: data.replace(b'"version": 3', b'"version": 9', 1), "newer"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(bundle, store, at, tmp_path, file, change, message):
    path = shutil.copytree(bundle, tmp_path / "bundle") / file
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(UserError, match=message):
        wlstme.forecast(path.parent, store, at=at)


def test_other_line_ends_do_no_harm(bundle, tmp_path):
    path = shutil.copytree(bundle, tmp_path / "bundle") / "bundle.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_metadata(path.parent) == read_metadata(bundle)


def test_export_replaces_nothing_but_a_bundle(office_run, bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    (copy / "notes.txt").write_text("mine")
    for out in (office_run, copy, copy / "notes.txt"):
        with pytest.raises(UserError, match="--out"):
            wlstme.export(office_run, out)
    assert (copy / "notes.txt").read_text() == "mine"
