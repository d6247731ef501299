"""Where a launcher has put this process, and the GPU and cores that are its own."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.common.errors import UserError, counted, first_line
from datamodules.common.parallel import allowed_cores, thread_count
from wlstme.cluster import ranks
from wlstme.cluster.trainer_settings import trainer_settings

if TYPE_CHECKING:
    import torch


class UnusableGpuError(UserError):
    """There is a GPU, or there should be, but torch cannot compute on it."""


@dataclass(frozen=True)
class Place:
    """Where a launcher has put this process."""

    rank: int = 0
    size: int = 1
    local: int = 0
    node: str = ""


def place(environment: Mapping[str, str] = os.environ) -> Place:
    """This process's place. A batch script or an allocation's shell is no rank: only srun's are."""
    get = environment.get
    if "RANK" in environment and int(get("WORLD_SIZE", 1)) > 1:
        rank, size = int(environment["RANK"]), int(environment["WORLD_SIZE"])
        node = get("GROUP_RANK") or ("" if "WLSTME_MEETING" in environment else os.uname().nodename)
        return Place(rank, size, int(get("LOCAL_RANK", 0)), node)
    if int(get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not _from_a_shell(environment):
        rank, size, local = (
            int(environment[f"SLURM_{n}"]) for n in ("PROCID", "STEP_NUM_TASKS", "LOCALID")
        )
        return Place(rank, size, local, environment["SLURM_NODEID"])
    return Place()


def _from_a_shell(environment: Mapping[str, str]) -> bool:
    """Whether the step's variables are those of an interactive shell, or a batch script's copy.

    All that such a shell starts inherits SLURM_PTY_PORT, real tasks too. So it takes a look at the
    process that Slurm started.
    """
    task = environment.get("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" in environment and task != str(os.getpid()):
        with suppress(OSError):
            is_batch = b"slurm_script" in Path(f"/proc/{task}/cmdline").read_bytes()
            return is_batch or os.readlink(f"/proc/{task}/fd/0").startswith("/dev/pts/")
    return False


def own_cores() -> int:
    """This rank's share of the cores that it may use. All ranks must call it."""
    own = os.uname().nodename, allowed_cores()
    return thread_count(max(1, len(own[1]) // ranks.gather(own).count(own)))


def device(trainer: dict[str, Any]) -> "torch.device":
    """The device that this rank computes on."""
    import torch

    if not (numbers := gpus(trainer)):
        return torch.device("cpu")
    number = numbers[place().local % len(numbers)]
    if fault := _fault(number):
        raise _unusable(f"GPU {number} is a {torch.cuda.get_device_name(number)}", fault)
    return torch.device("cuda", number)


def gpus(trainer: dict[str, Any]) -> list[int]:
    """The numbers of the GPUs that the ranks of this node may use."""
    import torch

    settings = trainer_settings(trainer)
    with warnings.catch_warnings(action="ignore"):  # `_fault` gives the cause
        # device_count also counts GPUs whose driver is too old for this torch.
        usable = settings.accelerator != "cpu" and torch.cuda.is_available()
    count = torch.cuda.device_count() if usable else 0
    listed = settings.devices if isinstance(settings.devices, list) else []
    granted = int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)
    if granted and not count and settings.accelerator != "cpu":
        raise _unusable(f"Slurm granted {counted(granted, 'GPU')}", _fault(0))
    if not count and (listed or settings.accelerator in ("gpu", "cuda")):
        raise UnusableGpuError(
            f"trainer: a GPU is asked for, but torch {torch.__version__} can use none. "
            "Leave out trainer.accelerator, and give trainer.devices as a count."
        )
    if max(listed, default=-1) >= count:
        raise UserError(f"trainer.devices: the GPUs here are numbered 0 to {count - 1}.")
    return listed or list(range(count))


@cache
def _fault(number: int) -> str | None:
    """Why a GPU cannot compute. Only running a kernel shows whether torch has any for it."""
    import torch

    try:
        torch.ones(1, device=f"cuda:{number}").add(1).item()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA asserts
        return first_line(error)
    return None


def _unusable(situation: str, fault: str | None) -> UnusableGpuError:
    import torch

    return UnusableGpuError(
        f"{situation} on {os.uname().nodename}, but torch {torch.__version__} cannot use it "
        f"({fault}). Install a build of torch for the CUDA version that nvidia-smi shows there: "
        "CUDA 13 needs driver 580, and a V100 needs the build for CUDA 12.6. "
        "Or use the CPUs, with --trainer.accelerator=cpu."
    )
