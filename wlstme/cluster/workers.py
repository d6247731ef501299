"""Who prepares the data: the ranks, each with threads or with a Dask cluster."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from datamodules.common.allocator import return_freed_memory
from datamodules.common.console import say
from datamodules.common.errors import UserError, first_line
from datamodules.common.parallel import MOST_THREADS, WorkerPool, current_pool, working_as
from wlstme.cluster import hardware, ranks
from wlstme.cluster.settings import DaskSettings

CONNECT_SECONDS = 20
WORKER_JOB = {"cores": 4, "memory": "8GB", "walltime": "01:00:00", "job_name": "wlstme-dask"}


@contextmanager
def workers(settings: DaskSettings) -> Iterator[None]:
    """Share the passes over a store that are made within. All ranks must make the same ones."""
    if current_pool():
        yield
        return
    if settings.jobs and ranks.count() > 1:  # or each would submit jobs; the ranks do the work
        settings = settings.model_copy(update={"jobs": 0})
    threads = min(hardware.own_cores(), MOST_THREADS)
    with ExitStack() as stack:
        client = cache(lambda: _client(settings, stack))
        pool = WorkerPool(
            rank=ranks.rank(),
            count=ranks.count(),
            gather=ranks.gather,
            threads=settings.threads or threads,
            client=client if settings.scheduler or settings.jobs else None,
        )
        with working_as(pool):
            yield
    return_freed_memory()


def _client(settings: DaskSettings, stack: ExitStack) -> Any:
    from distributed import Client

    cluster = settings.scheduler or _slurm_cluster(settings, stack)
    try:
        client = stack.enter_context(Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise UserError(
            f"dask.scheduler: nothing answers at {settings.scheduler} ({error}). "
            "Start `dask scheduler` there, or leave the key out to use threads."
        ) from None
    if not client.nthreads():
        say("Waiting for Dask's workers")
        client.wait_for_workers(1)
    return client


def _slurm_cluster(settings: DaskSettings, stack: ExitStack) -> Any:
    """Workers in jobs of their own. They talk through TLS, as other users share the network."""
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError:
        raise UserError("dask.jobs needs dask-jobqueue: pip install '.[cluster]'.") from None
    ours = {
        "python": sys.executable,
        "security": True,
        "shared_temp_directory": os.getcwd(),  # for the keys, which only this user can read
        "silence_logs": logging.CRITICAL,
    }
    options = {"dashboard_address": "127.0.0.1:0"} | settings.slurm.get("scheduler_options", {})
    arguments: dict[str, Any] = WORKER_JOB | ours | settings.slurm | {"scheduler_options": options}
    try:
        cluster = stack.enter_context(SLURMCluster(**arguments))
    except (TypeError, ValueError) as error:
        raise UserError(f"dask.slurm: {first_line(error)}") from None
    # dask-jobqueue would only log a refusal, and leave us waiting for workers.
    trial = subprocess.run(
        ["sbatch", "--test-only"], input=cluster.job_script(), capture_output=True, text=True
    )
    if trial.returncode:
        raise UserError(
            f"dask.slurm: Slurm refuses the workers' jobs: {' '.join(trial.stderr.split())}"
        )
    cluster.scale(jobs=settings.jobs)
    return cluster
