"""Training throughput beside tsl's models, in one run: `make benchmark-throughput`.

One thread, 184 stations, 8 neighbours, width 64, 24 leads. Ours is `wlstme.train` with default
settings otherwise, so it includes Lightning, data loading, quantiles, validation and checkpoints.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch

import wlstme
from benchmarks.rivals import run_peer
from wlstme.runs.folder import Run

STATIONS, STEPS, CHECKS = 184, 1_200, 4
WEATHER = ["TEMP", "RAIN", "wind_u", "wind_v"]


def plume(folder):
    return wlstme.simulate("plume", folder / "plume.zarr", stations=STATIONS, steps=8_760)


def ours(store, out, role, steps, overrides=(), clock=time.process_time):
    """Forecasts a second from the first validation to the last, and the precision."""
    config = {
        "data": {"store": store, "targets": ["PM2.5"], role: WEATHER, "horizon": 24},
        "model": {"neighbours": 8, "hidden": 64, "members": 1, "steps": steps, "checks": CHECKS},
    }
    marks = []
    usual = {
        "data": {"split": {"validation": 0.98, "test": 0.99}},
        "trainer": {"accelerator": "cpu"},
    }
    wlstme.train(
        [config, usual],
        out,
        overrides,
        test=False,
        on_validation=lambda step, _: marks.append((step, clock())),
    )
    run = Run(out)
    experiment, groups = (
        run.experiment(),
        run.open_data().graph.patches(run.experiment().model.patch),
    )
    batch = experiment.model.streams * experiment.model.length * STATIONS / len(groups)
    (first, started), (last, ended) = marks[0], marks[-1]
    return (last - first) * batch / (ended - started), experiment.trainer["precision"]


def ceiling(bfloat16):
    """Station-steps per CPU-second of a bare two-layer LSTM, forward and backward."""
    lstm, steps = torch.nn.LSTM(64, 64, 2), torch.randn(4, 512, 64, requires_grad=True)
    for rounds in (10, 200):
        start = time.process_time()
        for _ in range(rounds):
            with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                lstm(steps)[0].sum().backward()
    return rounds * 4 * 512 / (time.process_time() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer steps, and only GRU-GCN")
    quick = parser.parse_args().quick
    steps = STEPS * 2 // 3 if quick else STEPS
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        store = plume(folder)
        speed, precision = ours(store, folder / "past", "past", steps)
        peers = run_peer("throughput", folder / "past", int(quick))
        known, _ = ours(store, folder / "known", "future", steps // 2)
    bare = ceiling(precision.startswith("bf16"))
    rows = {
        f"tsl {name}, {'bfloat16' if bf16 else 'float32'}": v for name, (v, bf16) in peers.items()
    }
    rows |= {
        f"wlstme, {precision}": speed,
        "wlstme with future weather": known,
        "a bare LSTM": bare,
    }
    print(f"{'':32}forecasts per CPU-second")
    for name, value in rows.items():
        print(f"{name:32}{value:>10,.0f}")
    fastest = max(peers, key=peers.get)
    times, with_weather = (own / peers[fastest][0] for own in (speed, known))
    print(f"{times:.2f} times the throughput of the fastest peer, tsl {fastest}")
    print(f"{with_weather:.2f} times with future weather")


if __name__ == "__main__":
    main()
