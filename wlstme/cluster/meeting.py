"""How ranks find each other and form a process group, or learn why they cannot."""

import ipaddress
import json
import os
import re
import socket
import time
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any

from datamodules.common.console import console
from datamodules.common.errors import UserError, first_line
from wlstme.cluster import hardware
from wlstme.cluster.hardware import Place, UnusableGpuError
from wlstme.cluster.watch import GRACE_SECONDS, stall_limit

JOINING = timedelta(minutes=5)
"""Importing torch from a busy shared file system can take minutes."""
PORTS = range(15_000, 30_000)
"""Below those that Linux hands out by itself."""
STEPS_PER_JOB = 16
"""Steps of one job, and jobs of consecutive numbers, get different ports."""
NAME_THE_NETWORK = (
    "Set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to a network interface that joins the nodes, "
    "such as ib0 or eth0; `ip -brief address` lists them."
)


@cache
def launcher_store(here: Place) -> Any:
    """The meeting point of ranks that a launcher has started."""
    import torch.distributed as distributed

    get = os.environ.get
    if path := get("WLSTME_MEETING"):
        store = distributed.FileStore(path, here.size)
        store.add("ready", 1)
        return store
    if nodes := get("SLURM_STEP_NODELIST"):
        node = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]  # gpu03, of gpu[03-05,9],x1
        step = STEPS_PER_JOB * int(get("SLURM_JOB_ID", 0)) + int(get("SLURM_STEP_ID", 0))
        os.environ.setdefault("MASTER_ADDR", node)
        os.environ.setdefault("MASTER_PORT", str(PORTS[step % len(PORTS)]))
    if not (get("MASTER_ADDR") and get("MASTER_PORT")):
        raise UserError(
            "RANK and WORLD_SIZE are set without MASTER_ADDR and MASTER_PORT, so the ranks could "
            "never meet. Unset them, or start the ranks with torchrun."
        )
    try:
        store, *_ = next(distributed.rendezvous("env://", here.rank, here.size, timeout=JOINING))
    except distributed.DistError as error:
        raise UserError(
            f"The {here.size} ranks did not meet at {get('MASTER_ADDR')}:{get('MASTER_PORT')} "
            f"({first_line(error)}). Set MASTER_ADDR and MASTER_PORT to a free port of "
            "the first node that all nodes reach."
        ) from None
    return distributed.PrefixStore(f"wlstme-{get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def form_group(store: Any, here: Place, trainer: dict[str, Any]) -> None:
    """Join the process group, having ruled out what gloo and NCCL would answer with a traceback."""
    import torch

    everyone = _exchanged(store, here, _introduction(trainer))
    if refusal := _refusal(everyone):
        console().quiet = here.rank > 0
        time.sleep(GRACE_SECONDS * bool(here.rank))  # the first rank reports it
        raise refusal
    if (own := hardware.device(trainer)).type == "cuda":
        torch.cuda.set_device(own)
        neighbours = [one for one in everyone if one["host"] == everyone[here.rank]["host"]]
        if torch.cuda.device_count() < len(neighbours):  # as after `srun --gpus-per-task=1`
            os.environ.setdefault("NCCL_P2P_DISABLE", "1")  # it cannot open a GPU that is hidden
    try:
        torch.distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if own.type == "cuda" else "gloo",
            store=store,
            rank=here.rank,
            world_size=here.size,
            timeout=stall_limit(),
            device_id=own if own.type == "cuda" else None,
        )
    except RuntimeError as error:
        raise UserError(
            f"Rank {here.rank} could not connect to the others ({first_line(error)}). "
            + NAME_THE_NETWORK
        ) from None
    console().quiet = here.rank > 0
    torch.set_num_threads(min(hardware.own_cores(), torch.get_num_threads()))


def _introduction(trainer: dict[str, Any]) -> dict[str, Any]:
    import torch

    own: dict[str, Any] = {"host": socket.gethostname(), "gpu": None, "fault": None}
    own["loopback"] = "GLOO_SOCKET_IFNAME" not in os.environ and _is_loopback(own["host"])
    try:
        if (device := hardware.device(trainer)).type == "cuda":
            properties = torch.cuda.get_device_properties(device)
            own["gpu"] = f"{properties.name}, {properties.uuid}"
    except UnusableGpuError as error:
        own["fault"] = str(error)
    return own


def _is_loopback(host: str) -> bool:
    """Whether gloo would listen on loopback. It does so too if the name does not resolve."""
    with suppress(OSError):
        address = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0]
        return ipaddress.ip_address(address).is_loopback
    return True


def _exchanged(store: Any, here: Place, own: dict[str, Any]) -> list[dict[str, Any]]:
    """Each rank's value, through the store. The first rank holds that, so it leaves last."""
    turn = store.add(f"turns/{here.rank}", 1)
    store.set(f"{turn}/{here.rank}", json.dumps(own))
    values = [json.loads(store.get(f"{turn}/{rank}")) for rank in range(here.size)]
    store.set(f"{turn}/read/{here.rank}", "yes")
    if here.rank == 0:
        store.wait([f"{turn}/read/{rank}" for rank in range(here.size)])
    return values


def _refusal(everyone: list[dict[str, Any]]) -> UserError | None:
    gpus = [one["gpu"] for one in everyone]
    for rank, one in enumerate(everyone):
        if one["fault"]:
            return UnusableGpuError(one["fault"])
        if one["loopback"] and any(other["host"] != one["host"] for other in everyone):
            return UserError(
                f"On {one['host']}, that name resolves to loopback or not at all, so the other "
                f"nodes could not reach it. {NAME_THE_NETWORK}"
            )
        if any(gpus) and (not one["gpu"] or gpus.index(one["gpu"]) < rank):
            shares = f"would share rank {gpus.index(one['gpu'])}'s GPU ({one['gpu']})"
            return UserError(
                f"Rank {rank} on {one['host']} {shares if one['gpu'] else 'has no GPU'}. "
                "Start as many tasks on each node as it has GPUs, as slurm/train.sh does."
            )
    return None
