import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

import wlstme
from wlstme.config import merged

CHECKOUT = Path(__file__).parents[2]
WLSTME = [sys.executable, "-m", "wlstme"]


def weights(run, checkpoint="last.ckpt"):
    import torch

    stored = torch.load(Path(run) / "checkpoints" / checkpoint, weights_only=True)
    return np.concatenate([w.flatten().numpy() for w in stored["state_dict"].values()])


def step_of(run, checkpoint="last.ckpt"):
    import torch

    return torch.load(Path(run) / "checkpoints" / checkpoint, weights_only=True)["global_step"]


def metrics(run):
    return json.loads((Path(run) / "test" / "metrics.json").read_text())["PM2.5"]


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def config_file(folder, config, overrides=()):
    path = Path(folder) / "experiment.yaml"
    path.write_text(yaml.safe_dump(merged(config, overrides)))
    return str(path)


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def missing(tool):
    """Skip for lack of a tool, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")


@pytest.fixture(scope="session")
def config(plume_config):
    """Seven streams over three tiles, so that no number of ranks divides them evenly."""
    model = {"steps": 20, "checks": 2, "streams": 7, "tile": 4, "neighbours": 3}
    return merged(plume_config, {"model": model, "trainer.accelerator": "cpu"})


@pytest.fixture(scope="session")
def unbroken(config, tmp_path_factory):
    """`config` trained in one go, on one rank, without a test."""
    return wlstme.train(config, tmp_path_factory.mktemp("unbroken") / "run", test=False)


@pytest.fixture(scope="session")
def finished(config, tmp_path_factory):
    """The same with its refit and its test."""
    return wlstme.train(config, tmp_path_factory.mktemp("finished") / "run")


@pytest.fixture
def dataset(plume_store):
    return wlstme.open_store(plume_store).load()
