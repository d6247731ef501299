"""Trains tsl's models on the arrays that `rivals.py` saved. Runs in `.venv-peers`.

The peers get every advantage that is not ours alone: a bare loop with no Lightning or data loader,
the same allocator settings, and the faster of float32 and bfloat16.
"""

import json
import runpy
import sys
import time
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

WINDOW = HORIZON = 24
WIDTH = 64
GPU_BATCHES = (8, 44, 176)
"""On 184 stations, about 1,500, 8,000 and 32,000 forecasts."""


def absent(
    values: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = ""
) -> Tensor:
    """Typed, since tsl hands its callers to TorchScript."""
    raise NotImplementedError("This model needs the real torch-scatter or torch-sparse.")


def stand_in(module, *functions):
    """tsl imports compiled packages that take half an hour to build. These models call none of
    their functions: a call would end the benchmark."""
    names = dict.fromkeys(functions, absent) | {"SparseTensor": type("SparseTensor", (), {})}
    vars(sys.modules.setdefault(module, ModuleType(module))).update(names)


def build(name, inputs, stations):
    import torch_geometric.nn  # noqa: F401  (before the stand-ins, which it would take for real)

    stand_in("torch_scatter", "gather_csr", "scatter", "segment_csr")
    stand_in("torch_scatter.utils", "broadcast")
    stand_in("torch_sparse", "cat", "fill_diag", "matmul", "remove_diag", "set_diag")
    from tsl.nn import models

    shared = {"input_size": inputs, "output_size": 1, "horizon": HORIZON, "exog_size": 0}
    if name == "GRU-GCN":
        return models.GRUGCNModel(hidden_size=WIDTH, enc_layers=1, gcn_layers=1, **shared)
    if name == "DCRNN":
        return models.DCRNNModel(hidden_size=WIDTH, **shared)
    return models.GraphWaveNetModel(n_nodes=stations, **shared)  # tsl's own width, 32


class Peer:
    def __init__(self, name, arrays, batch, bfloat16=False, device="cpu", window=WINDOW):
        torch.manual_seed(0)
        self.data = {key: torch.as_tensor(value, device=device) for key, value in arrays.items()}
        self.batch, self.bfloat16, self.device = batch, bfloat16, device
        self.offsets = torch.arange(1 - window, HORIZON + 1, device=device).split([window, HORIZON])
        _, self.stations, inputs = self.data["inputs"].shape
        self.model = build(name, inputs, self.stations).to(device)
        self.optimiser = torch.optim.Adam(self.model.parameters(), 3e-3, fused=True)

    def errors(self, times):
        """The summed absolute error and the count of observed targets, at these issue times."""
        data, (back, ahead) = self.data, self.offsets
        window, target = (
            data["inputs"][times[:, None] + back],
            data["target"][times[:, None] + ahead],
        )
        with torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16):
            forecast = self.model(window, data["edge_index"], data["edge_weight"])[..., 0]
        seen = ~target.isnan()
        return ((forecast.float() - target.nan_to_num()).abs() * seen).sum(), seen.sum()

    def train(self, seconds):
        """Train for this long, and return the forecasts a second. On a CPU, seconds are CPU time."""
        self.model.train()
        clock = time.process_time if self.device == "cpu" else time.perf_counter
        start, steps, rows = clock(), 0, self.data["training"]
        while clock() - start < seconds:
            self.optimiser.zero_grad()
            drawn = torch.randint(len(rows), (self.batch,), device=self.device)
            torch.div(*self.errors(rows[drawn])).backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 5)
            self.optimiser.step()
            steps += 1
        torch.get_device_module(self.device).synchronize()
        return steps * self.batch * self.stations / (clock() - start)

    @torch.no_grad()
    def validate(self):
        self.model.eval()
        sums, counts = zip(*map(self.errors, self.data["validation"].split(32)), strict=True)
        return float(sum(sums) / sum(counts) * self.data["std"])


def fastest(name, arrays, batch, seconds, device="cpu", window=WINDOW):
    """The better precision's speed, and whether that is bfloat16."""
    speeds = []
    for bfloat16 in (False, True):
        peer = Peer(name, arrays, batch, bfloat16, device, window)
        peer.train(0.3)
        speeds.append((peer.train(seconds), bfloat16))
    return max(speeds)


def throughput(arrays, quick=False):
    rounds = {"GRU-GCN": 4} if quick else {"GRU-GCN": 6, "DCRNN": 2, "GraphWaveNet": 2}
    return {name: fastest(name, arrays, 8, seconds) for name, seconds in rounds.items()}


def gpu(arrays):
    torch.set_float32_matmul_precision("high")
    return {
        name: [fastest(name, arrays, batch, 0.6, "cuda")[0] for batch in GPU_BATCHES]
        for name in ("GRU-GCN", "DCRNN", "GraphWaveNet")
    }


def race(arrays, seconds=300, checks=6):
    peer = Peer("GraphWaveNet", arrays, 32, fastest("GraphWaveNet", arrays, 32, 2)[1])
    curve = []
    for check in range(1, checks + 1):
        peer.train(seconds / checks)
        curve.append((check * seconds / checks, peer.validate()))
    return curve


def wavenet(arrays, seconds, batch, window, checks=4):
    """Its mean speed, and its validation MAE at each check."""
    batch, window = int(batch), int(window)
    _, bfloat16 = fastest("GraphWaveNet", arrays, batch, min(2, seconds), window=window)
    peer = Peer("GraphWaveNet", arrays, batch, bfloat16, window=window)
    speeds, errors = zip(
        *((peer.train(seconds / checks), peer.validate()) for _ in range(checks)), strict=True
    )
    return sum(speeds) / checks, errors


def measured(task, arrays, *numbers):
    """A task's result, as JSON."""
    tasks = {"throughput": throughput, "race": race, "gpu": gpu, "wavenet": wavenet}
    return json.dumps(tasks[task](dict(np.load(arrays)), *map(float, numbers)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    allocator = runpy.run_path(str(Path(__file__).parents[1] / "datamodules/common/allocator.py"))
    allocator["keep_freed_memory"]()
    print(measured(*sys.argv[1:]))
