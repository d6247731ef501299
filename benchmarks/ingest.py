"""Ingest beside pandas: `python benchmarks/ingest.py [--gigabytes 1] [--no-pandas] [--append]`.

Each run is its own process, start-up included, and is timed in CPU seconds, wall seconds and
peak memory. The CSV has 8 variables at 500 stations, hourly, with 2% of cells empty.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STATIONS, VARIABLES = 500, 8
BYTES_PER_ROW = 65
INGEST = [sys.executable, "-m", "wlstme", "ingest"]


def write_csv(path: Path, first_hour: int, hours: int) -> None:
    """One station after another, as agencies export them."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(first_hour)
    times = np.datetime64("1980-01-01", "ms") + np.timedelta64(1, "h") * (
        first_hour + np.arange(hours)
    )
    stamps = pl.Series("time", times).dt.strftime("%Y-%m-%d %H:%M:%S")
    with path.open("wb") as file:
        for station in range(STATIONS):
            values = random.gamma(2, 20, (VARIABLES, hours)).round(1)
            values[random.random(values.shape) < 0.02] = np.nan
            columns = {f"v{i}": pl.Series(v, nan_to_null=True) for i, v in enumerate(values)}
            table = pl.DataFrame({"time": stamps, "station": f"S{station:04}", **columns})
            table.write_csv(file, include_header=not station)


def with_pandas(csv: str, out: str) -> None:
    """`read_csv`, `pivot` and `to_zarr`, with the types given."""
    import pandas as pd
    import xarray as xr

    names = [f"v{i}" for i in range(VARIABLES)]
    table = pd.read_csv(csv, dtype=dict.fromkeys(names, "float32"), parse_dates=["time"])
    wide = table.pivot(index="time", columns="station")
    coords = {"time": wide.index, "station": wide["v0"].columns.to_numpy(object)}
    arrays = {name: (("time", "station"), wide[name].to_numpy()) for name in names}
    xr.Dataset(arrays, coords).to_zarr(out, consolidated=False)


def measure(command: list[object]) -> tuple[float, float, float]:
    """CPU seconds, wall seconds and peak gigabytes of a command."""
    start = time.perf_counter()
    process = subprocess.Popen([str(part) for part in command], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1e6


def report(name: str, figures: tuple[float, float, float]) -> None:
    print(f"{name:32}{figures[0]:8.2f} CPU-s{figures[1]:8.2f} s{figures[2]:7.2f} GB", flush=True)


def generate(path: Path, first_hour: int, hours: int) -> None:
    """Write in a child, since a child's peak memory counts its parent's."""
    measure([sys.executable, __file__, "--write", path, first_hour, hours])


def time_ingest(folder: Path, gigabytes: float, pandas: bool) -> None:
    csv, ours, theirs = folder / "data.csv", folder / "ours.zarr", folder / "pandas.zarr"
    generate(csv, 0, round(gigabytes * 1e9 / BYTES_PER_ROW / STATIONS))
    print(f"{csv.stat().st_size / 1e9:.2f} GB of CSV")
    report("wlstme ingest", own := measure([*INGEST, csv, "--out", ours]))
    if pandas:
        report("pandas", peer := measure([sys.executable, __file__, "--pandas", csv, theirs]))
        import xarray as xr

        one, other = (xr.open_dataset(p, engine="zarr", consolidated=False) for p in (ours, theirs))
        assert all((one[n].fillna(-1).values == other[n].fillna(-1).values).all() for n in other)
        print(
            f"{peer[0] / own[0]:.2f} times as fast in CPU time, {peer[1] / own[1]:.2f} in wall time"
        )


def time_append(folder: Path, days: int = 5) -> None:
    for hours in (3_000, 30_000):
        csv, store = folder / "part.csv", folder / f"{hours}.zarr"
        generate(csv, 0, hours)
        measure([*INGEST, csv, "--out", store])
        runs = []
        for day in range(days):
            generate(csv, hours + 24 * day, 24)
            runs.append(measure([*INGEST, csv, "--out", store, "--append"]))
        report(f"a day onto {hours:,} hours (median)", sorted(runs)[days // 2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--no-pandas", action="store_true", help="pandas needs memory for it all")
    parser.add_argument("--append", action="store_true", help="time appending a day instead")
    parser.add_argument("--pandas", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--write", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.pandas:
        with_pandas(*args.pandas)
    elif args.write:
        write_csv(Path(args.write[0]), int(args.write[1]), int(args.write[2]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            if args.append:
                time_append(Path(folder))
            else:
                time_ingest(Path(folder), args.gigabytes, not args.no_pandas)


if __name__ == "__main__":
    main()
