"""Test scores with default settings, beside LightGBM: `make benchmark-accuracy`.

    python -m benchmarks.accuracy [TASK...] [--seeds 0 1 2] [--models wlstme gbm]

A task is a file of configs/ or configs/others/. Runs are kept in runs/TASK/, and a finished one is
not trained again, so the command can be split between machines or repeated to print the table.
"""

import argparse
import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

TASKS = {
    path.stem: path
    for folder in ("configs", "configs/others")
    for path in sorted(Path(folder).glob("*.yaml"))
}


def trained(config, out, *overrides):
    """The CPU-seconds of `wlstme train` as a whole process, and its test scores."""
    timing = out / "cpu-seconds.txt"
    if not timing.exists():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "wlstme", "train", "--config", config, "--out", out]
        subprocess.run([*command, *overrides], check=True, stdout=sys.stderr)
        timing.write_text(f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.0f}")
    (scores,) = json.loads((out / "test/metrics.json").read_text()).values()
    return int(timing.read_text()), scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--models", nargs="+", default=["wlstme", "gbm"])
    args = parser.parse_args()
    print(
        "| task | model | MAE | by seed | skill | 90% range holds | CPU-seconds |",
        "|---" * 7 + "|",
        sep="\n",
    )
    for task in args.tasks:
        for model in args.models:
            folders = {f"seed-{s}": s for s in args.seeds} if model == "wlstme" else {model: 0}
            runs = [
                trained(TASKS[task], Path("runs", task, name), f"--model={model}", f"--seed={seed}")
                for name, seed in folders.items()
            ]
            mae, skill, held = (
                [scores.get(key, np.nan) for _, scores in runs]
                for key in ("mae", "skill", "coverage_90")
            )
            cells = [
                task,
                model,
                f"{np.mean(mae):.4g}",
                " ".join(f"{x:.4g}" for x in mae),
                f"{np.mean(skill):.1%}",
                f"{np.mean(held):.1%}",
                max(seconds for seconds, _ in runs),
            ]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
