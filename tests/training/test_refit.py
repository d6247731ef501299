import json
import shutil
import signal

import numpy as np
import pytest
import xarray as xr
from pytorch_lightning.callbacks import Timer

import wlstme
from tests.helpers import step_of, weights
from wlstme.cluster.pausing import Paused
from wlstme.report.figures.score_figures import learning_curves
from wlstme.runs.folder import Run
from wlstme.training.module import StreamModule
from wlstme.training.validation import ValidationSample

STEPS, END = 30, 38


def flat(model):
    return np.concatenate([w.flatten().numpy() for w in model.forecaster.state_dict().values()])


def uncertainty(run):
    return json.loads((run / "uncertainty.json").read_text())


def signal_at(step):
    return lambda module, *_: module.global_step == step and signal.raise_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def plain(plume_config, tmp_path_factory):
    return wlstme.train(plume_config, tmp_path_factory.mktemp("plain") / "run", {"model.refit": 0})


def test_forecasts_use_the_refit_and_calibration_the_weights_before_it(plume_run, plain):
    assert (step_of(plain), step_of(plume_run), step_of(plume_run, "best.ckpt")) == (
        STEPS,
        END,
        END,
    )
    before, model = flat(Run(plain).load_model()), Run(plume_run).load_model()
    assert not np.array_equal(flat(model), before)
    for found in (model, wlstme.load_model(plume_run / "checkpoints/best.ckpt")):
        np.testing.assert_array_equal(flat(found), flat(model))
        np.testing.assert_array_equal(flat(found.validated()), before)
    assert uncertainty(plume_run)["targets"] == uncertainty(plain)["targets"]


def test_a_refit_is_disclosed(plume_run, plain):
    pages = [(run / "report.html").read_text(encoding="utf-8") for run in (plume_run, plain)]
    assert ["refitted on both" in page for page in pages] == [True, False]
    assert ["comes the refit" in learning_curves(r).caption for r in (plume_run, plain)] == [1, 0]
    assert "refitted" in wlstme.compare([plume_run, plain]).note
    assert "refitted" not in wlstme.compare([plume_run]).note


def test_a_refit_cut_short_is_not_the_best_and_resumes_exactly(
    plume_config, plume_run, tmp_path, monkeypatch
):
    wlstme.train(plume_config, tmp_path, test=False)
    assert step_of(tmp_path) == STEPS
    with monkeypatch.context() as patch, pytest.raises(Paused):
        patch.setattr(StreamModule, "on_before_backward", signal_at(END - 4))
        wlstme.train(plume_config, tmp_path)
    assert step_of(tmp_path) == END - 3 and step_of(tmp_path, "best.ckpt") <= STEPS
    for _ in range(2):
        wlstme.train(plume_config, tmp_path)
        for name in ("last.ckpt", "best.ckpt"):
            np.testing.assert_array_equal(weights(tmp_path, name), weights(plume_run, name))


@pytest.mark.parametrize(("hours", "learned"), [(np.s_[860:1_000], True), (np.s_[1_020:], False)])
def test_a_refit_learns_from_the_validation_period_and_nothing_later(
    plume_config, plume_run, tmp_path, hours, learned
):
    dataset = xr.load_dataset(plume_config["data"]["store"])
    dataset["PM2.5"][hours] *= 1.05
    dataset.to_netcdf(store := tmp_path / "store.nc")
    run = wlstme.train(plume_config, tmp_path / "run", {"data.store": str(store)})
    ours, theirs = (Run(folder).load_model() for folder in (run, plume_run))
    np.testing.assert_array_equal(flat(ours.validated()), flat(theirs.validated()))
    assert np.array_equal(flat(ours), flat(theirs)) != learned


def test_a_refit_follows_an_early_stop_from_the_best_weights(plume_config, tmp_path, monkeypatch):
    scores = iter([1.0, 2.0])
    monkeypatch.setattr(ValidationSample, "score", lambda *_: {"validation/loss": next(scores)})
    short = {"model.checks": 6, "model.patience": 1}
    best = flat(Run(wlstme.train(plume_config, tmp_path, short, test=False)).load_model())
    assert (step_of(tmp_path), step_of(tmp_path, "best.ckpt")) == (10, 5)
    wlstme.train(plume_config, tmp_path, short | {"trainer.max_steps": 12})
    assert (step_of(tmp_path), step_of(tmp_path, "best.ckpt")) == (12, 5)
    model = Run(wlstme.train(plume_config, tmp_path, short)).load_model()
    assert step_of(tmp_path, "best.ckpt") == 10 + END - STEPS
    np.testing.assert_array_equal(flat(model.validated()), best)


def test_a_kill_between_its_two_checkpoints_does_not_refit_twice(plume_config, plume_run, tmp_path):
    wlstme.train(plume_config, tmp_path, test=False)
    shutil.copy(plume_run / "checkpoints/best.ckpt", tmp_path / "checkpoints")
    ours, theirs = (
        Run(wlstme.train(plume_config, tmp_path)).load_model(),
        Run(plume_run).load_model(),
    )
    np.testing.assert_array_equal(flat(ours.validated()), flat(theirs.validated()))
    np.testing.assert_array_equal(flat(ours), flat(theirs))


def test_a_refit_leaves_a_best_from_off_the_schedule_in_place(plume_config, tmp_path, monkeypatch):
    scores = iter([3.0, 2.0, 1.0])
    monkeypatch.setattr(ValidationSample, "score", lambda *_: {"validation/loss": next(scores)})
    longer = {"trainer.min_steps": STEPS + 2}
    with monkeypatch.context() as patch, pytest.raises(Paused):
        patch.setattr(StreamModule, "on_before_backward", signal_at(STEPS + 4))
        wlstme.train(plume_config, tmp_path, longer)
    assert step_of(tmp_path, "best.ckpt") == STEPS + 2


def test_a_signal_in_the_last_validation_pauses_before_the_refit(plume_config, tmp_path):
    def interrupt(step, _):
        if step == STEPS:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Paused):
        wlstme.train(plume_config, tmp_path, on_validation=interrupt)
    assert step_of(tmp_path) == STEPS


@pytest.mark.parametrize("limit", ["limit_train_batches=2", "max_time=00:00:10:00"])
def test_a_limit_puts_the_refit_off_and_says_so(
    plume_config, plume_run, tmp_path, monkeypatch, capsys, limit
):
    def run_out(module, *_):
        for timer in module.trainer.callbacks:
            if isinstance(timer, Timer) and module.global_step == END - 4:
                timer._offset = 600

    monkeypatch.setattr(StreamModule, "on_before_backward", run_out)
    limits = [f"trainer.{limit}", "trainer.log_every_n_steps=1"]  # the timer is read at each trip
    for _ in range(2):
        model = Run(wlstme.train(plume_config, tmp_path, limits)).load_model()
        assert model.validated() is model and "not refitted" in capsys.readouterr().err
    model = Run(wlstme.train(plume_config, tmp_path)).load_model()
    assert step_of(tmp_path, "best.ckpt") == END
    if "time" in limit:
        np.testing.assert_array_equal(flat(model), flat(Run(plume_run).load_model()))


@pytest.mark.parametrize("later", [False, True])
def test_a_warm_start_has_not_learned_from_its_validation_period(
    plume_config, plume_run, tmp_path, later
):
    frozen = {"model.rate": 1e-12, "trainer.max_steps": 1, "warm_start": plume_run}
    split = {"data.split": {"validation": 0.9, "test": 0.95}} if later else {}
    run = wlstme.train(plume_config, tmp_path, frozen | split, test=False)
    earlier = Run(plume_run).load_model()
    expected = earlier if later else earlier.validated()
    np.testing.assert_allclose(flat(Run(run).load_model()), flat(expected), atol=1e-7)
