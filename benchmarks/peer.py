"""Trains tsl's models on arrays that `throughput.py` or `race.py` saved. Runs in `.venv-peers`.

The peers get every advantage that is not ours alone: a bare loop with no Lightning or data loader,
the same allocator settings, and the faster of float32 and bfloat16.
"""

import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import torch
from tsl.nn import models

WINDOW = HORIZON = 24
WIDTH = 64


def build(name, inputs, stations):
    shared = {"input_size": inputs, "output_size": 1, "horizon": HORIZON, "exog_size": 0}
    if name == "GRU-GCN":
        return models.GRUGCNModel(hidden_size=WIDTH, enc_layers=1, gcn_layers=1, **shared)
    if name == "DCRNN":
        return models.DCRNNModel(hidden_size=WIDTH, **shared)
    return models.GraphWaveNetModel(n_nodes=stations, **shared)  # tsl's own width, 32


class Peer:
    def __init__(self, name, arrays, batch, bfloat16=False):
        torch.manual_seed(0)
        self.data = {key: torch.from_numpy(value) for key, value in arrays.items()}
        self.batch, self.bfloat16 = batch, bfloat16
        _, self.stations, inputs = self.data["inputs"].shape
        self.model = build(name, inputs, self.stations)
        self.optimiser = torch.optim.Adam(self.model.parameters(), 3e-3, fused=True)

    def errors(self, times):
        """Absolute errors of the observed targets, for forecasts issued at these rows."""
        data = self.data
        window = data["inputs"][times[:, None] + torch.arange(1 - WINDOW, 1)]
        target = data["target"][times[:, None] + torch.arange(1, HORIZON + 1)]
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
            forecast = self.model(window, data["edge_index"], data["edge_weight"])[..., 0]
        seen = ~target.isnan()
        return (forecast.float()[seen] - target[seen]).abs()

    def train(self, seconds):
        """Train for this many CPU-seconds, and return the forecasts per CPU-second."""
        self.model.train()
        start, steps, rows = time.process_time(), 0, self.data["training"]
        while time.process_time() - start < seconds:
            self.optimiser.zero_grad()
            self.errors(rows[torch.randint(len(rows), (self.batch,))]).mean().backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 5)
            self.optimiser.step()
            steps += 1
        return steps * self.batch * self.stations / (time.process_time() - start)

    @torch.no_grad()
    def validate(self):
        self.model.eval()
        errors = torch.cat([self.errors(rows) for rows in self.data["validation"].split(32)])
        return float(errors.mean() * self.data["std"])


def fastest(name, arrays, batch, seconds):
    """The better precision's speed, and whether that is bfloat16."""
    speeds = []
    for bfloat16 in (False, True):
        peer = Peer(name, arrays, batch, bfloat16)
        peer.train(0.3)
        speeds.append((peer.train(seconds), bfloat16))
    return max(speeds)


def throughput(arrays):
    rounds = {"GRU-GCN": 6, "DCRNN": 2, "GraphWaveNet": 2}
    return {name: fastest(name, arrays, 8, seconds) for name, seconds in rounds.items()}


def race(arrays, seconds=300, checks=6):
    peer = Peer("GraphWaveNet", arrays, 32, fastest("GraphWaveNet", arrays, 32, 2)[1])
    curve = []
    for check in range(1, checks + 1):
        peer.train(seconds / checks)
        curve.append((check * seconds / checks, peer.validate()))
    return curve


if __name__ == "__main__":
    torch.set_num_threads(1)
    runpy.run_path(str(Path(__file__).parents[1] / "wlstme/allocator.py"))["keep_freed_memory"]()
    task = {"throughput": throughput, "race": race}[sys.argv[1]]
    print(json.dumps(task(dict(np.load(sys.argv[2])))))
