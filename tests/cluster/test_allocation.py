"""From Slurm's flags to ranks. A stand-in for wlstme shows what each rank is given."""

import json
import os
import pty
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.cluster.test_slurm import TRAIN, slurm, slurm_configuration  # noqa: F401
from tests.helpers import CHECKOUT, wait_for
from wlstme import UserError
from wlstme.cluster import allocation
from wlstme.cluster.hardware import Place, place

SHOW = """
import json, os, sys
from wlstme.cluster.hardware import place
found = dict(os.environ, place=vars(place()), arguments=sys.argv[3:])
print(json.dumps(found), file=open(f"seen-{os.getpid()}", "w"))
"""
LAYOUTS = {  # flags: the ranks of each node, and the CPUs of each rank
    "--gpus=6": ([2, 4], 1),
    "--gpus-per-node=4 --no-requeue": ([4], 1),
    "--nodes=2 --gpus=6 --cpus-per-gpu=2": ([2, 4], 2),
    "--nodes=2 --gres=gpu:2 --mincpus=4": ([2, 2], 2),
    "--exclusive --gpus-per-node=2": ([2], 4),
    "--exclusive --nodes=2 --gpus=4": ([2, 2], 4),
    "--exclusive": ([4], 2),
    "--ntasks-per-node=4 --gpus-per-node=4 --cpus-per-gpu=2": ([4], 2),
    "--ntasks=6 --gpus-per-task=1 --cpus-per-task=2": ([2, 4], 2),
    "--ntasks=2 --gpus=2 --gpu-bind=single:1 --mem-per-gpu=2G": ([2], 1),
    "--ntasks=1 --gres=gpu:4 --cpus-per-task=8": ([4], 2),
    "--gpus=3 --ntasks-per-gpu=1": ([3], 1),
    "--nodes=2 --ntasks=3 --cpus-per-task=2": ([1, 2], 2),
    "--ntasks=2 --export=WLSTME_PYTHON": ([2], 1),
}


@pytest.fixture
def stand_in(slurm, tmp_path, monkeypatch):  # noqa: F811
    (tmp_path / "show.py").write_text(SHOW)
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\nexport PYTHONPATH="{CHECKOUT}"\n[ "$2" = wlstme ] && set -- show.py "$@"\n'
        f'exec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    monkeypatch.setenv("WLSTME_PYTHON", str(python))
    monkeypatch.delenv("OMP_NUM_THREADS")
    return python


def seen():
    found = [json.loads(path.read_text()) for path in Path().glob("seen-*")]
    for path in Path().glob("seen-*"):
        path.unlink()
    return sorted(found, key=lambda one: one["place"]["rank"])


@pytest.mark.slow
@pytest.mark.parametrize("flags", LAYOUTS)
def test_each_gpu_gets_a_rank_with_its_cpus(slurm, stand_in, flags):  # noqa: F811
    slurm.finish(slurm.submit(*flags.split(), TRAIN, "--config", "a.yaml"))
    (per_node, cpus), ranks = LAYOUTS[flags], seen()
    nodes = Counter(one["SLURMD_NODENAME"] for one in ranks)
    assert sorted(nodes.values()) == per_node
    for number, one in enumerate(ranks):
        assert (one["place"]["rank"], one["place"]["size"]) == (number, sum(per_node))
        assert one["SLURM_CPUS_PER_TASK"] == one["OMP_NUM_THREADS"] == str(cpus)
        assert one["WLSTME_STOP_FILE"]
        if "gpu" in flags or "exclusive" in flags:  # its neighbours' too, which NCCL opens
            assert len(one["CUDA_VISIBLE_DEVICES"].split(",")) == nodes[one["SLURMD_NODENAME"]]


@pytest.mark.slow
def test_a_job_with_too_few_cpus_is_requeued_with_more(slurm, stand_in):  # noqa: F811
    log = slurm.finish(slurm.submit("--gpus=2", TRAIN, "--config", "a.yaml"))
    assert log.count("fewer CPUs than GPUs") == 1 and "submit with --cpus-per-gpu=4" in log
    assert [(one["SLURM_RESTART_COUNT"], one["OMP_NUM_THREADS"]) for one in seen()] == [
        ("1", "2")
    ] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "places"),
    [
        ("./python -m wlstme", [(0, 1)]),
        ("srun --overlap ./python -m wlstme", [(0, 2), (1, 2)]),
        ("sbatch --wait --wrap './python -m wlstme'", [(0, 1)]),
        (
            f"sbatch --wait --gpus=3 --cpus-per-gpu=1 {TRAIN} --config a.yaml",
            [(0, 3), (1, 3), (2, 3)],
        ),
    ],
    ids=["shell", "srun", "sbatch", "train.sh"],
)
def test_what_an_interactive_shell_starts_has_its_own_ranks(stand_in, command, places):
    script = f'[ "$SLURM_PROCID" != 0 ] || {command}; exit'
    assert pty.spawn(["srun", "--pty", "--ntasks=2", "bash", "-c", script]) == 0
    assert [(one["place"]["rank"], one["place"]["size"]) for one in seen()] == places


@pytest.mark.slow
def test_the_training_script_also_pretrains(slurm, stand_in):  # noqa: F811
    slurm("sbatch", "--wait", "--ntasks=2", TRAIN, "pretrain", "--out", "run")
    assert [one["arguments"] for one in seen()] == [["pretrain", "--out", "run"]] * 2


@pytest.mark.slow
def test_the_task_with_an_arrays_number_requeues_itself_alone(slurm, stand_in):  # noqa: F811
    Path("show.py").write_text(
        "import os, time\n"
        "open('started-{SLURM_ARRAY_TASK_ID}-'.format(**os.environ) + str(os.getpid()), 'w')\n"
        "while not os.path.exists('end'):\n"
        "    time.sleep(0.1)\n"
        "    if os.path.exists(os.environ['WLSTME_STOP_FILE']):\n"
        "        raise SystemExit(75)\n"
    )

    def starts():
        return sorted(path.name.split("-")[1] for path in Path().glob("started-*"))

    job = slurm.submit("--array=0-1", CHECKOUT / "slurm" / "tune.sh")
    wait_for(lambda: starts() == ["0", "1"])
    assert f"{job}_1" in slurm("squeue", "--noheader", "--format=%A=%i").split(f"{job}=")[1]
    slurm("scancel", "--batch", "--signal=USR1", f"{job}_1")
    wait_for(lambda: len(starts()) > 2)
    Path("end").touch()
    wait_for(lambda: not slurm("squeue", "--noheader"))
    assert starts() == ["0", "1", "1"]


def described(nodes, request, tasks="NumTasks=1 CPUs/Task=1"):
    return f"JobId=1\n   NumNodes=1 NumCPUs=8 {tasks}\n     Nodes={nodes}\n   {request}\n"


@pytest.mark.parametrize(
    ("job", "flags"),
    [
        (
            described(
                "n1 CPU_IDs=0-3,32-35 Mem=0 GRES=gpu:a100:2(IDX:0,2)", "TresPerNode=gres/gpu:a100:2"
            ),
            "--ntasks=2 --cpus-per-task=4 --ntasks-per-node=2 --gpus-per-node=2",
        ),
        (
            described(
                "n1 CPU_IDs=0-63 Mem=9000 GRES=gpu(IDX:0-7),nic:2(IDX:0-1)", "TresPerJob=gres/gpu"
            ),
            "--ntasks=1 --cpus-per-task=64 --ntasks-per-node=1 --gpus-per-node=1",
        ),
        (
            described(
                "n1 CPU_IDs=0-39 Mem=9000 GRES=gpu:2080:2(IDX:0-1)",
                "TresPerTask=cpu=10,gres/gpu:2080=1",
                "NumTasks=2 CPUs/Task=10",
            ),
            "--ntasks=2 --cpus-per-task=10 --ntasks-per-node=2 --gpus-per-node=2",
        ),
    ],
    ids=["typed", "uncounted", "no-multithread"],
)
def test_other_ways_in_which_slurm_writes_gpus(job, flags, monkeypatch):
    monkeypatch.setattr("subprocess.check_output", lambda command, **_: command[-1])
    assert allocation.srun_flags(job) == flags.split()


@pytest.mark.parametrize(
    ("size", "restarts", "flag"),
    [
        (64, 0, "MinCPUsNode=16"),
        (4, 0, "MinCPUsNode=4"),
        (2, 0, "--overcommit"),
        (64, 1, "--overcommit"),
    ],
)
def test_more_cpus_are_asked_for_once_and_only_of_nodes_that_have_them(
    size, restarts, flag, monkeypatch
):
    monkeypatch.setattr("subprocess.check_output", lambda *_, **__: str(size))
    job = described("n1 CPU_IDs=0 Mem=0 GRES=gpu:4(IDX:0-3)", f"Requeue=1 Restarts={restarts}")
    assert flag in allocation.srun_flags(job)


def test_too_little_memory_is_refused(monkeypatch):
    monkeypatch.setattr("subprocess.check_output", lambda command, **_: command[-1])
    with pytest.raises(UserError, match=r"4 ranks in 2,000 MB.*--mem-per-gpu"):
        allocation.srun_flags(described("n1 CPU_IDs=0-3 Mem=2000 GRES=gpu:4(IDX:0-3)", ""))


SRUN = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "1", "SLURM_NODEID": "1"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (SRUN, Place(3, 4, 1, "1")),
        (SRUN | {"SLURM_PTY_PORT": "1", "SLURM_TASK_PID": str(os.getpid())}, Place(3, 4, 1, "1")),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_JOB_NAME": "x"}, Place()),
        (SRUN | {"RANK": "5", "WORLD_SIZE": "8", "GROUP_RANK": "2"}, Place(5, 8, 0, "2")),
    ],
)
def test_only_a_launcher_makes_a_rank(environment, expected):
    assert place(environment) == expected
