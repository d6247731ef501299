import numpy as np
import pytest
import torch

import wlstme
from datamodules.simulate.plume import plume
from wlstme import UserError
from wlstme.runs.folder import Run

FROZEN = {"model.rate": 1e-12, "trainer.max_steps": 1}


def weights_by_name(run):
    return Run(run).load_model().forecaster.state_dict()


def embedding(run):
    layers = Run(run).load_model().forecaster.modules()
    return next(layer.weight for layer in layers if isinstance(layer, torch.nn.Embedding))


def test_other_stations_start_as_unknown_and_the_rest_is_copied(config, unbroken, tmp_path):
    plume(stations=6, steps=700, seed=3).to_netcdf(tmp_path / "other.nc")
    other = FROZEN | {"data.store": tmp_path / "other.nc", "warm_start": unbroken, "seed": 5}
    run = wlstme.train(config, tmp_path / "run", other, test=False)
    before, after = weights_by_name(unbroken), weights_by_name(run)
    same_size = [name for name in before if before[name].shape == after[name].shape]
    assert len(same_size) == len(before) - 1
    for name in same_size:
        torch.testing.assert_close(after[name], before[name])
    torch.testing.assert_close(embedding(run), embedding(unbroken)[[0] * 7])


def test_shared_stations_keep_their_embeddings(config, unbroken, dataset, tmp_path):
    dataset.isel(station=[7, 2, 5, 8, 9]).to_netcdf(tmp_path / "some.nc")
    checkpoint = unbroken / "checkpoints" / "best.ckpt"
    some = FROZEN | {"data.store": tmp_path / "some.nc", "warm_start": checkpoint}
    run = wlstme.train(config, tmp_path / "run", some, test=False)
    torch.testing.assert_close(embedding(run), embedding(unbroken)[np.r_[0, 3, 6, 8, 9, 10]])


def test_an_ensemble_of_any_size_takes_the_earlier_runs_widths(config, tmp_path):
    narrow = FROZEN | {"model.heads": 2, "model.fusion": 8, "model.members": 2}
    first = wlstme.train(config, tmp_path / "first", narrow, test=False)
    larger = FROZEN | {"model.members": 3, "warm_start": first, "seed": 5}
    before = weights_by_name(first)
    after = weights_by_name(wlstme.train(config, tmp_path / "run", larger, test=False))
    for name, weight in after.items():
        earlier = before[name.replace("s.2.", "s.0.")]
        torch.testing.assert_close(weight, earlier, atol=1e-5 if name in before else 0.15, rtol=0)
    repeated = after["members.2.encode.weight"] - after["members.0.encode.weight"]
    assert repeated.abs().mean() > 1e-3


def test_variables_in_another_order_meet_their_own_weights(config, dataset, tmp_path):
    heights, depths = np.random.default_rng(0).random((2, 10))
    dataset.assign(height=("station", heights), depth=("station", depths)).to_netcdf(
        store := tmp_path / "store.nc"
    )
    data = {"store": store, "past": ["RAIN", "TEMP"], "future": ["wind_u", "wind_v"]}
    data["static"] = ["height", "depth"]
    first = wlstme.train(config, tmp_path / "first", {"data": data}, test=False)
    turned = data | {role: data[role][::-1] for role in ("past", "future", "static")}
    forecasts = []
    for _ in range(2):  # the second time, it resumes
        second = FROZEN | {"data": turned, "warm_start": first}
        second = wlstme.train(config, tmp_path / "second", second, test=False)
    for run in map(Run, (first, second)):
        opened = run.open_data()
        span = opened.source.stop - 30, opened.source.stop - 10
        forecasts.append(run.load_model().predict(opened, opened.tiles[0], *span).point)
    np.testing.assert_allclose(*forecasts, rtol=1e-5)


def test_with_one_variable_less_its_layers_start_afresh(config, unbroken, tmp_path, capsys):
    wlstme.train(config, tmp_path, FROZEN | {"warm_start": unbroken, "data.past": []}, test=False)
    assert "start afresh" in capsys.readouterr().err


def test_targets_in_another_order_are_refused(config, tmp_path):
    two = FROZEN | {"data.targets": ["PM2.5", "RAIN"], "data.past": []}
    first = wlstme.train(config, tmp_path / "first", two, test=False)
    turned = two | {"data.targets": ["RAIN", "PM2.5"], "warm_start": first}
    with pytest.raises(UserError, match="Keep them in their places"):
        wlstme.train(config, tmp_path / "second", turned, test=False)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"model.hidden": 40, "model.decoder": 20}, "have a match"),
        (
            {"data.past": ["TEMP"], "data.future": ["RAIN", "wind_u", "wind_v"]},
            "data.past has .*TEMP.* where that run had .*RAIN",
        ),
        ({"model": "persistence"}, "stream networks"),
        ({"warm_start": "nowhere"}, "there is no"),
        ({"data.split.test": "2020-01-30"}, "within this test period"),
        ({"data.hold_out": ["S00003"]}, "S00003, which this one holds out"),
    ],
)
def test_misfits_and_leaks_are_refused(config, unbroken, tmp_path, overrides, named):
    with pytest.raises(UserError, match=named):
        wlstme.train(config, tmp_path, {"warm_start": unbroken} | overrides, test=False)
