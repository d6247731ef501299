"""The step that a GPU takes, on a CPU: all but the capture itself."""

import signal
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer

import wlstme
from datamodules.loading.indexed import SlottedStreams
from datamodules.loading.passes import Passes
from tests.helpers import step_of, weights
from wlstme.cluster import ranks
from wlstme.cluster.pausing import Paused
from wlstme.nn.lstm import StatefulLstm
from wlstme.training import callbacks, cuda_graph
from wlstme.training.module import StreamModule


def in_turn(works):
    for work in works:
        work()


def slotted(_, data, ranges, plan):
    return SlottedStreams(data, ranges, plan, plan.share(ranks.rank(), ranks.count()))


@pytest.fixture
def pretend_gpu(monkeypatch):
    monkeypatch.setattr(cuda_graph, "can_record", lambda _: True)
    monkeypatch.setattr(cuda_graph, "side_by_side", in_turn)
    monkeypatch.setattr(Passes, "streams", slotted)
    return lambda capture: monkeypatch.setattr(cuda_graph, "capture", capture)


@pytest.fixture(scope="module")
def pair(config, tmp_path_factory):
    return wlstme.train(config, tmp_path_factory.mktemp("pair"), {"model.members": 2}, test=False)


def test_replays_of_separate_members_train_like_the_plain_step(config, pair, tmp_path, pretend_gpu):
    replays = []
    pretend_gpu(lambda work: work() or (lambda: replays.append(work())))
    for end in (7, None):
        wlstme.train(config, tmp_path, {"model.members": 2, "trainer.max_steps": end}, test=False)
    assert len(replays) == 20 + 19 + 4  # the first update is plain, and each recording is checked
    np.testing.assert_allclose(weights(tmp_path), weights(pair), atol=1e-5)


def refusing(work):
    """As on a GPU, where a weight that moves in a recording is never copied."""
    work()
    if isinstance(work, partial):
        for weight in work.func.__self__.forecaster.parameters():
            weight.data, weight.grad = weight.data * np.nan, weight.data * np.nan
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("capture", "reason"), [(refusing, "not permitted"), (lambda _: int, "other numbers")]
)
def test_a_bad_recording_gives_way_to_the_plain_step(
    config, pair, tmp_path, pretend_gpu, capsys, capture, reason
):
    pretend_gpu(capture)
    wlstme.train(config, tmp_path, {"model.members": 2}, test=False)
    assert capsys.readouterr().err.count(reason) == 3
    np.testing.assert_allclose(weights(tmp_path), weights(pair), atol=1e-6)


def test_a_weight_that_moves_in_memory_is_still_trained(config, unbroken, tmp_path, monkeypatch):
    forward = StatefulLstm.forward

    def moving(memory, *args):
        for weight in memory.parameters():
            if weight.requires_grad:
                weight.data, weight.grad = weight.data.clone(), None
        return forward(memory, *args)

    monkeypatch.setattr(StatefulLstm, "forward", moving)
    wlstme.train(config, tmp_path, test=False)
    np.testing.assert_allclose(weights(tmp_path), weights(unbroken), atol=1e-6)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_length_of_a_trip_changes_nothing(config, tmp_path, monkeypatch, precision):
    trips = []
    monkeypatch.setattr(callbacks, "TRIP_SECONDS", 1e9)
    monkeypatch.setattr(
        StreamModule, "on_train_batch_end", lambda m, *_: trips.append(m.global_step)
    )
    trainer = {"trainer.precision": precision}
    long = wlstme.train(config, tmp_path / "long", trainer, test=False)
    assert trips == [1, 10, 16, 20]
    monkeypatch.setattr(callbacks, "TRIP_STEPS", 1)
    short = wlstme.train(config, tmp_path / "short", trainer, test=False)
    np.testing.assert_array_equal(weights(long), weights(short))


def test_accumulated_batches_are_one_large_batch_and_resume_exactly(config, tmp_path):
    model = {"quantiles": [], "length": 2}
    large = model | {"streams": 8, "turns": 1}
    halves = {"model": model | {"streams": 4, "turns": 2}, "trainer.accumulate_grad_batches": 2}
    wlstme.train(config, tmp_path / "large", {"model": large}, test=False)
    wlstme.train(config, tmp_path / "halves", halves, test=False)
    np.testing.assert_allclose(weights(tmp_path / "halves"), weights(tmp_path / "large"), atol=1e-5)
    for end in (13, None):
        wlstme.train(config, tmp_path / "broken", halves | {"trainer.max_steps": end}, test=False)
    np.testing.assert_array_equal(weights(tmp_path / "broken"), weights(tmp_path / "halves"))


@pytest.mark.parametrize(
    ("kind", "method"), [(Trainer, "fit"), (StreamModule, "zero_grad"), (StreamModule, "setup")]
)
def test_sigterm_before_the_first_step_pauses(
    config, unbroken, tmp_path, monkeypatch, kind, method
):
    original = getattr(kind, method)

    def terminated(*args, **kwargs):
        signal.raise_signal(signal.SIGTERM)
        return original(*args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(Paused):
        patch.setattr(kind, method, terminated)
        wlstme.train(config, tmp_path, test=False)
    assert step_of(tmp_path) == 1
    wlstme.train(config, tmp_path, test=False)
    np.testing.assert_array_equal(weights(tmp_path), weights(unbroken))


def test_the_deciding_score_stands_beside_the_best(config, tmp_path, capsys):
    wlstme.train(config, tmp_path, {"model.loss": "mse"}, test=False)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.endswith("(best)")]
    lowest = pd.read_csv(tmp_path / "metrics.csv")["validation/loss"].min()
    assert lines[-1].endswith(f"validation loss (mse) {lowest:.4g}  (best)")


def test_validation_scores_do_not_depend_on_the_size_of_a_pass(
    config, unbroken, tmp_path, monkeypatch
):
    monkeypatch.setattr("datamodules.loading.passes.MOST_VALUES", 500)
    wlstme.train(config, tmp_path, test=False)
    cut, whole = (
        pd.read_csv(run / "metrics.csv")["validation/loss"] for run in (tmp_path, unbroken)
    )
    np.testing.assert_allclose(cut, whole, rtol=1e-5)


def test_mixed_precision_barely_changes_a_validation_score(config, tmp_path):
    scores = []
    for precision in ("32-true", "bf16-mixed"):
        still = {"model.rate": 1e-12, "trainer.max_steps": 1, "trainer.precision": precision}
        run = wlstme.train(config, tmp_path / precision, still, test=False)
        scores.append(pd.read_csv(run / "metrics.csv")["validation/loss"].min())
    assert 0 < abs(scores[1] / scores[0] - 1) < 2e-3


@pytest.mark.parametrize("name", ["wlstme", "stid"])
def test_a_member_alone_keeps_all_of_itself_on_the_device(network, untrained, name):
    model = untrained(network, {"model": {"name": name, "members": 2}})[2]
    one = model.forecaster.to(torch.device("meta")).alone(1)
    assert all(tensor.is_meta for tensor in (*one.parameters(), *one.buffers()))


def test_the_first_steps_foretell_the_length_of_training(config, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(callbacks, "TRIP_SECONDS", 1e9)
    steps = []
    monkeypatch.setattr(StreamModule, "on_before_backward", lambda *_: steps.append(1))
    clock = SimpleNamespace(monotonic=lambda: 50 * len(steps), perf_counter=time.perf_counter)
    monkeypatch.setattr(callbacks, "time", clock)
    wlstme.train(
        config, tmp_path, {"model.refit": 0.5, "trainer.checkpoint_minutes": 1e9}, report=False
    )
    said = capsys.readouterr().err
    assert said.count("At 0.02 steps a second, training takes about 17 minutes more") == 1, said
    assert said.index("At 0.02") < said.index("validation MAE")


def test_members_in_turn_learn_what_they_do_together(config, pair, tmp_path, monkeypatch):
    passes = []
    monkeypatch.setattr("wlstme.training.gradients.MOST_VALUES", 0)
    monkeypatch.setattr(StreamModule, "on_before_backward", lambda *_: passes.append(1))
    wlstme.train(config, tmp_path, {"model.members": 2}, test=False)
    assert len(passes) == 2 * 20
    np.testing.assert_allclose(weights(tmp_path), weights(pair), atol=1e-5)


def test_a_window_networks_members_can_learn_in_turn(network, configure, tmp_path, monkeypatch):
    config = configure(network, {"model": {"name": "stid", "members": 2, "steps": 3, "checks": 1}})
    together = wlstme.train(config, tmp_path / "together", test=False)
    monkeypatch.setattr("wlstme.training.gradients.MOST_VALUES", 0)
    apart = wlstme.train(config, tmp_path / "apart", test=False)
    np.testing.assert_allclose(weights(apart), weights(together), atol=1e-5)
