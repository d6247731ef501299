"""Pilot runs in a job: paused, made by `prepare`, and on several ranks."""

import json
import signal
import sys

import numpy as np
import pytest

import wlstme
from tests.helpers import config_file, output
from wlstme.cluster.pausing import Paused
from wlstme.runs.pilots import verdict
from wlstme.training.module import StreamModule

SHORT = """
import sys
from wlstme.cli.main import main
from wlstme.runs import pilots

pilots.LEAST_STEPS, pilots.PILOT_SHARE = 1, 0.3
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def with_pilots(network, configure, monkeypatch):
    monkeypatch.setattr("wlstme.runs.pilots.LEAST_STEPS", 1)
    monkeypatch.setattr("wlstme.runs.pilots.PILOT_SHARE", 0.3)
    model = {"steps": None, "budget": 0.005, "hidden": 8, "long_history": False, "logarithm": True}
    model["weight_decay"] = 0.05
    return configure(network, {"model": model})


@pytest.fixture
def fits(monkeypatch):
    started = []
    monkeypatch.setattr(StreamModule, "on_fit_start", lambda _: started.append(1))
    return started


def losses(run):
    return json.loads((run / "pilots.json").read_text())["losses"]


def test_finished_pilots_outlive_a_pause(with_pilots, fits, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Paused, match="in a pilot run"):
        patch.setattr(
            StreamModule, "setup", lambda *_, **__: fits and signal.raise_signal(signal.SIGTERM)
        )
        wlstme.train(with_pilots, tmp_path / "run", test=False)
    assert (len(fits), len(losses(tmp_path / "run"))) == (2, 1)
    wlstme.train(with_pilots, tmp_path / "run", test=False)
    assert (len(fits), len(losses(tmp_path / "run"))) == (4, 2)


def test_prepare_needs_no_gpu_and_train_takes_its_pilots_unless_they_differ(
    with_pilots, fits, tmp_path
):
    wlstme.prepare(with_pilots, tmp_path / "run", {"trainer.accelerator": "gpu", "seed": 5})
    wlstme.prepare(with_pilots, tmp_path / "run")
    assert len(fits) == 4
    wlstme.train(with_pilots, tmp_path / "run", test=False)
    assert len(fits) == 5


@pytest.mark.slow
def test_two_ranks_pilot_like_one(with_pilots, tmp_path):
    path, script = config_file(tmp_path, with_pilots), tmp_path / "short.py"
    script.write_text(SHORT)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    train = [script, "train", "--config", path, "--out", tmp_path / "two"]
    output(sys.executable, *torchrun, "--nproc-per-node=2", *train)
    wlstme.prepare(path, tmp_path / "one")
    one, two = losses(tmp_path / "one"), losses(tmp_path / "two")
    assert list(one) == list(two) and len(one) == 2
    np.testing.assert_allclose(list(two.values()), list(one.values()), rtol=1e-3)


@pytest.mark.parametrize(
    ("key", "ratios", "taken"),
    [
        ("level", [0.9, 0.95], True),
        ("level", [0.98, 0.99], False),
        ("level", [0.7, 1.01], False),
        ("long_history", [0.7, 1.01], True),
        ("long_history", [0.3, 1.6], False),
        ("long_history", [0.75, 1.15], True),
        ("weight_decay", [0.75, 1.15], False),
    ],
)
def test_a_gain_must_be_large_and_steady(key, ratios, taken):
    assert verdict(key, np.ones(24), np.tile(ratios, 12))[1] == taken
