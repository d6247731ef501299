"""Time and memory of `wlstme forecast` as a whole process, from a bundle to a CSV file.

    python benchmarks/forecast.py [--stations 70 10000] [--work DIR]

The model is the default `wlstme` at 24 leads, stopped after two steps: weights do not change its
speed. The issue time is the last before an anchor, where the network's pass is the longest.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from datamodules import anchors

WLSTME = [sys.executable, "-m", "wlstme"]
STEPS = 1_300
START = datetime(2020, 1, 1)
DATA = ["targets=[PM2.5]", "past=[RAIN]", "future=[TEMP,wind_u,wind_v]", "horizon=24"]
TRAIN = "import sys, wlstme; wlstme.train([], sys.argv[1], sys.argv[2:], test=False)"


def simulate(work: Path, stations: int, steps: int) -> Path:
    if not (store := work / f"plume-{stations}-{steps}.zarr").exists():
        size = [f"--stations={stations}", f"--steps={steps}"]
        subprocess.run([*WLSTME, "simulate", "plume", "--out", store, *size], check=True)
    return store


def export(work: Path, store: Path) -> Path:
    """Other processes do this, because a child's peak memory starts from its parent's."""
    if not (bundle := work / f"{store.stem}-bundle").exists():
        settings = [f"--data.{setting}" for setting in [f"store={store}", *DATA]]
        settings += ["--trainer.max_steps=2", "--evaluation.above=[75]"]
        run, quiet = work / f"{store.stem}-run", os.environ | {"WANDB_MODE": "disabled"}
        subprocess.run([sys.executable, "-c", TRAIN, run, *settings], check=True, env=quiet)
        subprocess.run([*WLSTME, "export", run, "--out", bundle], check=True)
    return bundle


def measure(bundle: Path, store: Path, steps: int) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes of one forecast."""
    span = anchors.SPAN * json.loads((bundle / "bundle.json").read_bytes())["model"]["warm_up"]
    epoch, hour = datetime(1970, 1, 1), timedelta(hours=1)
    at = epoch + (((START - epoch) // hour + steps - 24) // span * span - 1) * hour
    arguments = ["--store", store, "--at", at.isoformat(), "--out", bundle.with_suffix(".csv")]
    began = time.perf_counter()
    process = subprocess.Popen([*WLSTME, "forecast", bundle, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The forecast failed.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stations", type=int, nargs="+", default=[70, 10_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", type=Path, help="keep stores and bundles here, and reuse them")
    args = parser.parse_args()
    rows = ["| stations | store, hours | wall, s | CPU, s | peak, MB |", "|---|---|---|---|---|"]
    with tempfile.TemporaryDirectory() as scratch:
        work = args.work or Path(scratch)
        for stations in args.stations:
            bundle = export(work, simulate(work, stations, STEPS))
            for steps in (STEPS, 10 * STEPS):
                store = simulate(work, stations, steps)
                found = [measure(bundle, store, steps) for _ in range(args.repeats)]
                wall, cpu, peak = map(statistics.median, zip(*found, strict=True))
                rows.append(f"| {stations:,} | {steps:,} | {wall:.2f} | {cpu:.2f} | {peak:.0f} |")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
