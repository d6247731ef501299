"""The `wandb` and `dask` sections of an experiment."""

from typing import Any, Literal

from pydantic import Field

from datamodules.config import Names
from datamodules.settings import Settings


class WandbSettings(Settings):
    """Tracking in Weights & Biases."""

    project: str | None = Field(default=None, pattern=r"^[^/\\#?%:]{1,128}$")
    """Naming a project, here or in `WANDB_PROJECT`, puts the run online if you are logged in."""
    entity: str | None = None
    """The team that owns the project."""
    name: str | None = None
    """Default: the name of the run's folder."""
    group: str | None = None
    """Runs of one group are drawn together."""
    tags: Names = Field(default=[])
    """Labels of the run."""
    mode: Literal["online", "offline", "disabled"] | None = None
    """`offline` never uploads, and `disabled` records nothing. Default: `WANDB_MODE`."""


class DaskSettings(Settings):
    """Where statistics and the feature cache are computed."""

    threads: int | None = Field(default=None, ge=1, le=1_024)
    """Threads of each rank. Default: its cores, but at most 4, as each holds a slab in memory."""
    scheduler: str | None = None
    """The address of a running `dask.distributed` scheduler, such as `tcp://node1:8786`."""
    jobs: int = Field(default=0, ge=0, le=1_024)
    """Without a scheduler, start this many Slurm jobs of workers through dask-jobqueue."""
    slurm: dict[str, Any] = Field(default={})
    """Arguments of dask-jobqueue's `SLURMCluster`, such as `queue`, `cores` and `memory`."""
