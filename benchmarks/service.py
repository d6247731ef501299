"""What a service meets: `python -m benchmarks.service weather`, `outages` or `floods`.

Further arguments are overrides of every experiment. Runs are kept, and resumed.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import wlstme
from wlstme.evaluation.results import Results
from wlstme.runs.config import merged

HOUR = np.timedelta64(1, "h")
Table = dict[str, dict[str, Any]]
"""Scores, by the label of their row."""


def trained(config: Any, out: Path, overrides: list[str]) -> dict[str, Any]:
    (scores,) = Results(
        wlstme.train(config, out, overrides, report=False) / "test"
    ).metrics.values()
    return scores


def weather(stores: Path, out: Path, overrides: list[str]) -> Table:
    """Argentina's humidity: trained on observed weather, with real runs from validation on."""
    dataset = xr.load_dataset(stores / "networks/argentina.nc")
    names, split = ["temp", "wind_u", "wind_v"], {"validation": "2025-03-25", "test": "2025-05-29"}
    issued = pd.date_range(split["validation"], dataset.indexes["time"][-1] - 47 * HOUR).to_numpy()
    # A run covers the next day. Its last value lasts until 23:00, as midnight's came a day later.
    leads = np.r_[24:48:3, 47]
    valid = xr.DataArray(issued[:, None] + leads.clip(max=45) * HOUR, dims=("issued", "lead"))
    runs = {f"{n}_forecast": dataset[f"fc_{n}"].sel(time=valid).drop_vars("time") for n in names}
    dataset = dataset[["rh", *names]].assign(runs).assign_coords(issued=issued, lead=leads * HOUR)
    dataset.to_netcdf(store := out / "argentina.nc")
    data = {"store": str(store), "targets": ["rh"], "horizon": 24, "split": split}
    roles = {"runs": {"past": [], "future": names}, "none": {"past": names, "future": []}}
    return {
        f"future: {label}": trained({"data": data | role}, out / f"argentina-{label}", overrides)
        for label, role in roles.items()
    }


def outages(stores: Path, out: Path, overrides: list[str]) -> Table:
    """Beijing's PM2.5 with inputs down all through the test period, and trained without them."""
    config = merged("configs/beijing-hourly-known.yaml", overrides)
    data = config["data"] | {"store": str(stores / "beijing.zarr")}
    dataset, start = wlstme.open_store(data["store"]).load(), np.datetime64(data["split"]["test"])
    before = dataset["time"] < start
    last_run = {
        f"{name}_forecast": dataset[name][0]
        .drop_vars("time")
        .expand_dims(issued=[start], lead=[0 * HOUR])
        for name in data["future"]
    }
    cases = {
        "PM10": (
            dataset.assign(PM10=dataset["PM10"].where(before)),
            {"past": [name for name in data["past"] if name != "PM10"]},
        ),
        "weather": (
            dataset.assign(last_run),
            {"past": data["past"] + data["future"], "future": []},
        ),
    }
    table = {"all inputs": trained({"data": data}, run := out / "beijing", overrides)}
    for name, (store, without) in cases.items():
        scored = wlstme.evaluate(run, store)
        assert scored
        table[f"{name} down"] = scored.metrics["PM2.5"]
        folder = out / f"beijing-without-{name}"
        table[f"trained without {name}"] = trained({"data": data | without}, folder, overrides)
    return table


def floods(stores: Path, out: Path, overrides: list[str]) -> Table:
    """Tomorrow's flow in 19 rivers, with peaks favoured more and more."""
    config = ["configs/others/camels-flow.yaml", {"evaluation": {"above": ["own 99%"]}}]
    overrides = [f"--data.store={stores / 'camels.zarr'}", *overrides]
    return {
        f"peaks: {weight}": trained(
            config, out / f"camels-{weight}", [*overrides, f"--model.peaks={weight}"]
        )
        for weight in (0, 0.5, 2)
    }


CASES = {case.__name__: case for case in (weather, outages, floods)}
SHOWN = ["mae", "median_nse", "coverage_90", "peak_bias", "above_own_99_csi"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--stores", type=Path, default="stores")
    parser.add_argument("--out", type=Path, default="runs/service")
    args, overrides = parser.parse_known_args()
    args.out.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame(CASES[args.case](args.stores, args.out, overrides)).T
    print(table.filter(SHOWN).astype(float).round(4).to_string())


if __name__ == "__main__":
    main()
