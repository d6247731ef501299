"""Test scores with default settings, beside the rivals: `make benchmark-accuracy`.

    python -m benchmarks.accuracy [TASK...] [--models wlstme gbm] [--seeds 0 1 2] [--budget 0.25]

A task is a file of configs/, configs/networks/ or configs/others/. Each finished run is kept in
benchmarks/accuracy.json with its commit and is not trained again; delete its entry to measure anew.
A broken run resumes in runs/TASK/. `--models` with no name only prints the table, and the "model"
`monthly` is `wlstme` under GEFCom's protocol.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import wlstme
from benchmarks.sample import ISSUES, Sample
from datamodules.common.files import write_json
from wlstme.cluster import launch
from wlstme.evaluation.results import Results
from wlstme.runs.config import load_experiment
from wlstme.runs.folder import Run, current_commit

TOP = Path(__file__).parents[1]
KEPT = TOP / "benchmarks/accuracy.json"
TASKS = {
    path.stem: path
    for folder in ("configs", "configs/networks", "configs/others")
    for path in sorted((TOP / folder).glob("*.yaml"))
}
SCORES = {"camels531": "median_nse", "gefcom14-wind": "pinball"}
SCORES |= dict.fromkeys(["losloop", "flu-japan", "flu-regions", "australia", "seoul"], "rmse")
NETWORKS = ["graph-wavenet", "stid", "staeformer", "pm25-gnn"]
NETWORK_TASKS = ["beijing-hourly-past", "taiwan-daily-known", "losloop", "china"]
UNTUNED = ["argentina", "germany-pm10", "swiss-groundwater", "gefcom14-wind"]
"""No default was chosen on these."""
FLU_LEADS = [3, 5, 10, 15]
ONE_SEED_SECONDS = 300
MONTHLY_SHARE = 0.25
"""Of the first month's steps, for each later month."""


def trained(config, out, *overrides):
    """The CPU-seconds of `wlstme train` as a whole process, and its test scores."""
    timing = out / "cpu-seconds.txt"
    if not timing.exists():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "wlstme", "train", "--config", config, "--out", out]
        subprocess.run([*command, *overrides], check=True, stdout=sys.stderr)
        timing.write_text(f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.0f}")
    return int(timing.read_text()), scores_of(out / "test")


def scores_of(results):
    (scores,) = json.loads(Path(results, "metrics.json").read_text()).values()
    return scores


def measured(task, name, *overrides):
    """A run's entry in `KEPT`, after training it if it has none."""
    if name not in kept().get(task, {}):
        out, score = Path("runs", task, name), SCORES.get(task, "mae")
        seconds, scores = trained(TASKS[task], out, *overrides)
        entry = {"score": scores[score], "coverage": scores.get("coverage_90"), "seconds": seconds}
        entry["crps"], experiment = scores.get("crps"), Run(out).experiment()
        if task.startswith("flu"):
            by_lead = Results(out / "test").table("lead").set_index("lead")[score]
            entry["by_lead"] = by_lead[FLU_LEADS].tolist()
        if experiment.data.target_history and name.startswith(("wlstme-", "gbm")):
            points = sample(task).of_run(Run(out), median=False)
            entry["sampled"] = sample(task).error(points, score)
        keep(task, name, entry, out)
    return kept()[task][name]


def monthly(task, overrides):
    """Each month of the test period by a model that has learned from all before it, starting from
    the weights of the month before."""
    first = Path("runs", task, "wlstme-0")
    if "monthly" in kept().get(task, {}):
        return
    seconds, _ = trained(TASKS[task], first, *overrides)
    begun = Run(first).experiment()
    origin, month = pd.Timestamp(begun.data.split.test), pd.DateOffset(months=1)
    alike = [f"--model.steps={max(round(MONTHLY_SHARE * begun.model.steps), 1)}"]
    alike += [f"--model.members={begun.model.members}", *overrides]
    hour, out = pd.Timedelta(hours=1), first
    january = {"data.split.end": (origin + month - hour).isoformat()}
    scores = [scores_of(wlstme.evaluate(first, None, january))]
    for start in pd.date_range(origin + month, begun.data.split.end, freq=month):
        dates = {"validation": start - month, "test": start, "end": start + month - hour}
        split = [f"--data.split.{key}={date.isoformat()}" for key, date in dates.items()]
        earlier, out = out, first.with_name(f"monthly-{start:%Y-%m}")
        took, own = trained(TASKS[task], out, f"--warm_start={earlier}", *split, *alike)
        seconds, scores = seconds + took, [*scores, own]
    score, coverage = (
        np.mean([own[key] for own in scores]) for key in (SCORES[task], "coverage_90")
    )
    keep(task, "monthly", {"score": score, "coverage": coverage, "seconds": seconds}, out)


def kept():
    return json.loads(KEPT.read_text()) if KEPT.exists() else {}


def keep(task, name, entry, out=None):
    """`out` is the run, if one was trained."""
    on_gpu = launch.device({}).type == "cuda" and (not out or Run(out).load_model().distributed)
    commit = Run(out).read_record()["commit"] if out else current_commit()
    entry |= {"device": "GPU" if on_gpu else "CPU", "commit": (commit or "")[:7]}
    write_json(KEPT, kept() | {task: kept().get(task, {}) | {name: entry}})


@cache
def sample(task):
    """Chronos-2 reads the target and the `future` inputs. Each `past` one would cost as much again."""
    return Sample(TASKS[task], ISSUES, "--data.past=[]")


def chronos(task):
    if "chronos" not in kept().get(task, {}):
        cases, began = sample(task), time.process_time()
        found = cases.chronos(Path("runs", task, "chronos.npy"))
        entry = {"sampled": cases.error(found, SCORES.get(task, "mae"))}
        entry |= {"coverage": cases.held(found), "seconds": round(time.process_time() - began)}
        keep(task, "chronos", entry)


def measure(task, model, seeds, budget, overrides):
    data = load_experiment(TASKS[task], ()).data
    if model == "wlstme" and budget:
        measured(task, f"budget-{budget:g}", f"--model.budget={budget}", *overrides)
    elif model == "wlstme":
        for seed in seeds:
            entry = measured(task, f"wlstme-{seed}", f"--seed={seed}", *overrides)
            if entry["seconds"] > ONE_SEED_SECONDS:
                break
    elif model == "monthly":
        if task == "gefcom14-wind":
            monthly(task, overrides)
    elif not data.target_history:
        return  # these tasks are judged against published results alone
    elif model == "chronos":
        chronos(task)
    elif model not in NETWORKS or task in NETWORK_TASKS:
        loss = "mse" if SCORES.get(task) == "rmse" else "mae"
        alike = [f"--model={model}", f"--model.loss={loss}"]
        if model in NETWORKS:
            alike += ["--model.refit=0.25"]
        elif model == "gbm" and task.startswith("flu"):
            alike += ["--model.refit=false"]
        measured(task, model, *alike, *overrides)


def mean(runs, key):
    return np.mean([run[key] for run in runs])


def timed(run):
    return f"{run['score']:.4g} ({run['seconds']} s{', GPU' * (run.get('device') == 'GPU')})"


def gain(ours, runs):
    """How far the seeds' mean error is under the best rival's. Chronos-2 counts on its sample."""
    keys = {"gbm": "score", "chronos": "sampled"} | dict.fromkeys(NETWORKS, "score")
    ratios = {
        name: mean(ours, key) / runs[name][key]
        for name, key in keys.items()
        if name in runs and ours
    }
    best = max(ratios, key=ratios.get, default=None)
    return f"{1 - ratios[best]:.1%}, `{best}`" if best else ""


def row(task, runs):
    ours = [run for name, run in sorted(runs.items()) if name.startswith("wlstme-")]
    others = [name for name in runs if not name.startswith(("wlstme-", "gbm", "chronos"))]
    compared = ours and runs.keys() >= {"gbm", "chronos"}
    sampled = [ours, [runs["gbm"]], [runs["chronos"]]] if compared else []
    return [
        task + "†" * (task in UNTUNED),
        SCORES.get(task, "mae").replace("_", " ").upper().replace("MEDIAN", "median"),
        ", ".join(f"{run['score']:.4g}" for run in ours),
        f"{mean(ours, 'seconds'):.0f}" if ours else "",
        f"{mean(ours, 'coverage'):.1%}" if ours and ours[0]["coverage"] else "",
        timed(runs["gbm"]) if "gbm" in runs else "",
        ", ".join(f"{mean(some, 'sampled'):.4g}" for some in sampled),
        gain(ours, runs),
        "; ".join(f"{name} {timed(runs[name])}" for name in others),
    ]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--models", nargs="*", default=["wlstme", "monthly", "gbm", "chronos", *NETWORKS]
    )
    parser.add_argument("--budget", type=float, help="CPU-minutes, in place of the default")
    args, overrides = parser.parse_known_args(arguments)
    for task in args.tasks:
        for model in args.models:
            measure(task, model, args.seeds, args.budget, overrides)
    header = ["task", "score", "`wlstme`, by seed", "CPU-s", "90% range holds", "`gbm`"]
    header += ["sample: `wlstme`, `gbm`, `chronos`", "gain over the best rival", "others"]
    rows = [row(task, kept()[task]) for task in args.tasks if task in kept()]
    for cells in [header, ["---"] * 2 + ["--:"] * 6 + ["---"], *rows]:
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
