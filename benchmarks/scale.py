"""Training at scale, on a simulated hourly network with ten variables.

    python -m benchmarks.scale memory   # 10,000 stations x 2 years; needs 32 GB of disk
    python -m benchmarks.scale speed    # needs two idle cores
    python -m benchmarks.scale ranks    # of those figures, only two ranks over one

Each exits with 1 if a figure misses its goal.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="disabled")

import numpy as np

import wlstme
from datamodules.common.settings import as_yaml
from datamodules.simulate.plume import plume
from wlstme.runs.folder import Run
from wlstme.runs.history import History

PAST = ["PM10", "NO2", "CO", "O3"]
FUTURE = ["TEMP", "DEWP", "RAIN", "wind_u", "wind_v"]
START = np.datetime64("2020-01-01T00")
TEST_HOURS = 14 * 24
STREAMED, RESIDENT = 1e-3, 100.0
WINDOW = 36
"""Steps that are timed together: the streams start as many episodes in each such window."""


def write_store(path: str, stations: int, hours: int) -> None:
    """A store chunked by time, with stations in no order: the worst layout for reading tiles."""
    data = plume(stations, hours)
    dust, warmth = data["PM2.5"], data["TEMP"]
    data = data.assign(
        PM10=1.6 * dust + data["wind_u"] ** 2,
        NO2=4 * np.sqrt(dust) + abs(data["wind_v"]),
        CO=200 + 9 * dust,
        O3=np.maximum(40 + 2 * warmth - 0.3 * dust, 0),
        DEWP=warmth - 6 + data["RAIN"],
    )
    encoding = {name: {"compressors": None} for name in data.data_vars}
    data.to_zarr(path, encoding=encoding, consolidated=False)


def experiment(folder: Path, stations: int, hours: int) -> dict:
    """One default network, 24 hours ahead. The last four weeks validate and test."""
    store = folder / f"{stations}x{hours}.zarr"
    if not store.exists():
        script = "from benchmarks.scale import *; write_store(sys.argv[1], *map(int, sys.argv[2:]))"
        partial = store.with_suffix(".partial")
        subprocess.run(
            [sys.executable, "-c", script, partial, str(stations), str(hours)], check=True
        )
        partial.rename(store)
    split = {
        key: str(START + hours - n * TEST_HOURS) for key, n in [("validation", 2), ("test", 1)]
    }
    data = {
        "store": str(store),
        "targets": ["PM2.5"],
        "past": PAST,
        "future": FUTURE,
        "split": split,
    }
    return {"data": data, "model": {"members": 1}}


def memory(folder: Path, stations: int, hours: int, steps: int) -> bool:
    """The peak memory of one `wlstme train`, from the statistics of the store to the report."""
    config, run = folder / "memory.yaml", Run(Path(tempfile.mkdtemp(dir=folder)) / "run")
    model = {"model": {"members": 1, "steps": steps, "checks": 2}, "wandb": {"mode": "offline"}}
    config.write_text(as_yaml(experiment(folder, stations, hours) | model))
    command = [sys.executable, "-m", "wlstme", "train", "--config", config, "--out", run.folder]
    started = time.perf_counter()
    process = subprocess.Popen(command)  # once dropped, any later Popen could reap it first
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("Training failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    cache = sum(path.stat().st_size for path in run.cache(run.experiment()).rglob("*.f32")) / 1e9
    print(
        f"{stations:,} stations x {hours:,} hours x 10 variables ({stations * hours * 4e-8:.1f} GB), "
        f"{steps} steps, {TEST_HOURS} test hours: {usage.ru_utime + usage.ru_stime:.0f} CPU-seconds, "
        f"{time.perf_counter() - started:.0f} s in all, {cache:.1f} GB of cache"
    )
    return verdict("peak memory in GB", peak, most=2)


def training_speed(
    folder: Path, config: dict, steps: int, **overrides: object
) -> tuple[float, Run]:
    """Forecasts a second, as the median over windows after the first. A rank has one core."""
    ranks, cores = overrides.get("trainer.devices", 1), os.sched_getaffinity(0)
    trainer = {"accelerator": "cpu", "log_every_n_steps": WINDOW, "limit_val_batches": 0}
    settings = {"model": {"steps": steps, "checks": 1}, "trainer": trainer}
    os.sched_setaffinity(0, sorted(cores)[: int(ranks)])
    try:
        out = tempfile.mkdtemp(dir=folder)
        run = Run(wlstme.train([config, settings], out, overrides, test=False))
    finally:
        os.sched_setaffinity(0, cores)
    rows = History(run.history).rows[1:]
    return statistics.median(row["train/forecasts_per_second"] for row in rows), run


def prediction_speed(run: Run) -> float:
    """Forecasts a second, as the median over 24 evenly spread tiles."""
    model, data, speeds = run.load_model(), run.open_data(), []
    for number in np.linspace(0, len(data.tiles) - 1, 24).astype(int):
        tile, stop, started = data.tiles[number], data.source.stop // 96 * 96, time.perf_counter()
        model.predict(data, tile, stop - 96, stop)
        speeds.append(96 * len(tile.stations) / (time.perf_counter() - started))
    return statistics.median(speeds)


def speed(folder: Path, stations: int, hours: int, steps: int) -> bool:
    """Training and prediction by size of network, by where the features lie, and by ranks."""
    small, large = (experiment(folder, count, hours) for count in (stations // 10, stations))
    streamed, resident = {"data.memory": STREAMED}, {"data.memory": RESIDENT}
    cases = {
        "large, streamed": (large, streamed),
        "small, streamed": (small, streamed),
        "small, resident": (small, resident),
    }
    print(f"Forecasts a second; large is {stations:,} stations, small {stations // 10:,}")
    trained, runs = {}, {}
    for name, (config, overrides) in cases.items():
        trained[name], runs[name] = training_speed(folder, config, steps, **overrides)
        print(f"  training, {name}: {trained[name]:,.0f}", flush=True)
    predicted = {size: prediction_speed(runs[f"{size}, streamed"]) for size in ("small", "large")}
    print(*(f"  prediction, {size}, streamed: {n:,.0f}" for size, n in predicted.items()), sep="\n")
    one, large_one, small_one = (trained[n] for n in ("small, resident", *list(cases)[:2]))
    results = [
        verdict("training time per forecast, large / small", small_one / large_one, most=1.25),
        verdict("prediction, large / small", predicted["small"] / predicted["large"], most=1.25),
        verdict("throughput, streamed / resident", small_one / one, least=0.8),
        two_ranks(folder, stations, hours, steps),
    ]
    return all(results)


def two_ranks(folder: Path, stations: int, hours: int, steps: int) -> bool:
    """The same batches of the small network, on one rank and divided between two."""
    config = experiment(folder, stations // 10, hours)
    one, two = (
        training_speed(folder, config, steps, **{"data.memory": RESIDENT, "trainer.devices": n})[0]
        for n in (1, 2)
    )
    print(f"Forecasts a second: {one:,.0f} on one rank, {two:,.0f} on two")
    return verdict("2 ranks / 1", two / one, least=1.7)


def verdict(name: str, value: float, least: float = 0, most: float = np.inf) -> bool:
    """Print a figure beside its goal."""
    met, goal = least <= value < most, f"at least {least}" if least else f"under {most}"
    print(f"{name}: {value:.2f} ({'meets' if met else 'MISSES'} the goal of {goal})")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["memory", "speed", "ranks"])
    parser.add_argument("--stations", type=int, default=10_000)
    parser.add_argument("--hours", type=int, help="default: 17,520 for memory, else 1,500")
    parser.add_argument("--steps", type=int, help="default: 300 for memory, else 216")
    parser.add_argument("--folder", type=Path, help="keep the stores and runs here")
    args = parser.parse_args()
    part = {"memory": memory, "speed": speed, "ranks": two_ranks}[args.part]
    hours, steps = (17_520, 300) if part is memory else (1_500, 6 * WINDOW)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        return 0 if part(folder, args.stations, args.hours or hours, args.steps or steps) else 1


if __name__ == "__main__":
    raise SystemExit(main())
