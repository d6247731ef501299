"""Ranks that raise, are killed or stall, on real Slurm. Unless a test lowers it, a rank would wait
ten minutes for another, which is longer than any of them waits for a job."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from tests.cluster.test_slurm import TRAIN, slurm, slurm_configuration  # noqa: F401
from tests.helpers import config_file, metrics, step_of, weights

pytestmark = pytest.mark.slow
MESSAGES = {
    "raises": "Rank {} on {}: [Errno 5] the disk has failed",
    "has_a_bug": "IndexError: list index out of range",
    "is_killed": "Rank {} on {}: it ended without a message",
    "stalls": "Rank {} on {} kept the others waiting",
    "freezes": "Rank {} on {} kept the others waiting",
}
PHASES = [
    (1, "raises", "datamodules.schema.fitting:fit_schema"),
    (1, "is_killed", "wlstme.training.module:StreamModule.on_before_backward"),
    (1, "stalls", "wlstme.training.validation:ValidationSample.score"),
    (0, "raises", "wlstme.runs.folder:Run.save_model"),
    (1, "is_killed", "wlstme.inference.evaluator:fit_uncertainty"),
    (1, "has_a_bug", "wlstme.inference.scoring:Scoring.run"),
    (0, "is_killed", "wlstme.inference.explanation:explain_and_report"),
]
RANKS = """
import os, time
from tests.cluster.faults import KINDS
from wlstme.cli.main import COMMANDS, main
from wlstme.cluster import launch, ranks, watch

def run(_):
    with launch.joined({}, "demo"):
        faulty, kind, others = os.environ["FAULT"].split()
        if ranks.rank() == int(faulty):
            KINDS[kind]()
        time.sleep(3600) if others == "work" else ranks.barrier()

watch.PATIENCE_SECONDS = 10
COMMANDS["demo"].run = run
raise SystemExit(main(["demo"]))
"""


def said(kind, rank):
    message = MESSAGES[kind].format(rank, os.uname().nodename)
    return message.partition(": ")[2] if (kind, rank) == ("raises", 0) else message


@pytest.fixture
def with_fault(slurm, config, tmp_path, monkeypatch):  # noqa: F811
    """Submits the training of one run on two nodes."""
    python, path = tmp_path / "python", config_file(tmp_path, config)
    script = Path(__file__).with_name("faults.py")
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("WLSTME_PYTHON", str(python))

    def submit(rank, kind, target):
        monkeypatch.setenv("FAULT", f"{rank} {kind} {target}")
        monkeypatch.setenv("WLSTME_STALL_MINUTES", "0.7" if kind == "stalls" else "")
        return slurm.submit("--nodes=2", TRAIN, "--config", path, "--out", "run")

    return submit


def test_a_fault_in_each_phase_ends_the_job_and_the_run_resumes(slurm, with_fault, finished):  # noqa: F811
    for rank, kind, target in PHASES:
        log = slurm.finish(with_fault(rank, kind, target), "FAILED")
        by_slurm = kind == "is_killed" and f"task {rank}: Killed" in log
        assert said(kind, rank) in log or by_slurm, log
        assert ("Traceback" in log) == (kind == "has_a_bug"), log
    slurm.finish(with_fault("none", "raises", "nothing"))
    np.testing.assert_allclose(weights("run"), weights(finished), rtol=0, atol=1e-4)
    assert metrics("run")["count"] == metrics(finished)["count"]
    assert Path("run/report.html").exists()


def test_sigterm_before_the_first_step_saves_and_a_lagging_node_resumes(slurm, with_fault):  # noqa: F811
    job = with_fault(1, "is_terminated", "wlstme.training.module:StreamModule.on_train_start")
    log = slurm.finish(job, "FAILED")
    assert log.count(f"Saved at step {step_of('run')}.") == 1, log
    assert "ExitCode=75:" in slurm("scontrol", "show", "job", job)
    log = slurm.finish(with_fault(1, "lags", "datamodules.schema.fitting:fit_schema"))
    assert "Resuming at step" in log and "Refitting" in log and metrics("run")["count"]


@pytest.mark.parametrize(
    ("rank", "kind", "others"),
    [
        (2, "raises", "work"),
        (1, "is_killed", "wait"),
        (0, "is_killed", "work"),
        (0, "stalls", "wait"),
        (2, "freezes", "wait"),
    ],
)
def test_three_ranks_of_a_plain_srun_end_together(slurm, monkeypatch, rank, kind, others):  # noqa: F811
    monkeypatch.setenv("FAULT", f"{rank} {kind} {others}")
    monkeypatch.setenv("WLSTME_STALL_MINUTES", "0.2" if kind in ("stalls", "freezes") else "")
    monkeypatch.setenv("SLURM_KILL_BAD_EXIT", str(int(kind == "freezes")))  # it cannot end itself
    monkeypatch.setenv("PYTHONPATH", str(TRAIN.parents[1]))
    command = ["srun", "--nodes=2", "--ntasks=3", "--time=5", sys.executable, "-c", RANKS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode and said(kind, rank) in done.stderr, done.stderr
    assert "Traceback" not in done.stderr and "Aborted" not in done.stderr


def test_scoring_goes_on_after_a_requeue(slurm, with_fault, finished):  # noqa: F811
    shutil.copytree(finished, "run", ignore=shutil.ignore_patterns("test"))
    log = slurm.finish(with_fault(0, "runs_out_of_time", "wlstme.inference.scoring:Scoring._unit"))
    assert "Paused while scoring" in log and "Resuming the scoring at 67%" in log, log
    assert metrics("run") == pytest.approx(metrics(finished), rel=1e-6)
    xr.testing.assert_allclose(
        *(xr.open_zarr(f"{run}/test/predictions.zarr") for run in ("run", finished))
    )


ALONE = """
import time
from wlstme.cluster import launch, watch

def work():
    time.sleep(0.05)

launch.device = lambda _: None
watch.PATIENCE_SECONDS, watch.GRACE_SECONDS = 1, 0.1
with launch.joined({"accelerator": "cpu"}, "train"):
    for _ in range(60):
        work()
    print("worked", flush=True)
    time.sleep(3600)
"""


def test_a_jobs_only_rank_ends_when_it_is_stuck_but_not_while_it_works():
    environment = os.environ | {"SLURM_JOB_ID": "1", "WLSTME_STALL_MINUTES": "0.01"}
    command = [sys.executable, "-c", ALONE]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout) == (1, "worked\n")
    assert "has been stuck for over 0.01 minutes" in done.stderr and "line 14" in done.stderr


LOOPING = """
import sys, time, wlstme
from pytorch_lightning import Callback
from wlstme.cluster import watch

def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pause()

def pause():
    time.sleep(0.01)

class Looping(Callback):
    def on_train_batch_end(self, trainer, *_):
        print(trainer.global_step, flush=True)
        spin(0.5 if trainer.global_step < 12 else 3600)

watch.PATIENCE_SECONDS, watch.GRACE_SECONDS = 4, 0.1
wlstme.train(*sys.argv[1:], {"trainer.callbacks": [Looping()]})
"""


def test_a_jobs_only_rank_ends_when_it_is_busy_without_a_step(config, tmp_path):
    environment = os.environ | {"SLURM_JOB_ID": "1", "WLSTME_STALL_MINUTES": "0.01"}
    command = [sys.executable, "-c", LOOPING, config_file(tmp_path, config), tmp_path / "run"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout.split()[-1]) == (1, "12")
    assert "has been stuck" in done.stderr and "in spin" in done.stderr
