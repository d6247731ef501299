"""Pretrained weights beside Chronos-2, on networks that they never saw: `make benchmark-pretrained`.

    python -m benchmarks.pretrained [TASK...] [--weights RUN] [--issues 30] [--no-training]

All models forecast the same sample of the test period. Those that train get the 45 days before it,
or a year of daily data. Their runs, and Chronos-2's forecasts, stay in runs/short/.
"""

import argparse
from pathlib import Path

import numpy as np

import wlstme
from benchmarks.accuracy import TASKS
from benchmarks.sample import ISSUES, Sample, forecasts, opened
from wlstme.bundles.runtime import ExportedSeries, ExportedSettings
from wlstme.pretrained_files import pretrained_files
from wlstme.registry import model_class
from wlstme.runs.folder import Run

UNSEEN = ["argentina", "germany-pm10", "pjm-load", "losloop", "montevideo-bus"]
DAYS, DAILY_DAYS, VALIDATION_SHARE = 45, 365, 0.2


def chronos_speed(sample):
    """That of the model `chronos`, in float32."""
    model = model_class("chronos")(sample.experiment.model, sample.data.schema)
    assert model.pipeline  # loaded before the clock starts
    return forecasts(model, sample.data, sample.cases[:1])[1]


def zero_shot(task, sample, weights):
    """Its speed is that of forecasting the whole network, one issue time after another."""
    (folder, made), data = pretrained_files(weights), opened(TASKS[task], "--model=pretrained")[1]
    model = ExportedSeries(ExportedSettings.parse(made), data.schema)
    model.load_export(folder)
    whole = [(t, stations) for t in sample.times[:10] for stations in data.graph.groups]
    return forecasts(model, data, sample.cases)[0], forecasts(model, data, whole)[1]


def on_short_record(task, sample, name, *overrides):
    clock, test = sample.clock, sample.periods.test.ranges[0][0]
    days = DAYS if clock.per_day > 1 else DAILY_DAYS
    overrides = [*overrides, f"--evaluation.every={sample.every}", "--evaluation.calibrate=false"]
    if (start := test - days * clock.per_day) > sample.periods.training.ranges[0][0]:
        validation = test - int(VALIDATION_SHARE * (test - start))
        steps = {"start": start, "validation": validation, "test": test}
        overrides += [f"--data.split.{key}={clock.label(step)}" for key, step in steps.items()]
    run = Run(Path("runs/short", task, name))
    if not run.model.exists():
        wlstme.train(TASKS[task], run.folder, overrides, report=False)
    return sample.of_run(run)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=UNSEEN, metavar="TASK")
    parser.add_argument("--weights", default="pretrained", help="or a run of `wlstme pretrain`")
    parser.add_argument("--issues", type=int, default=ISSUES)
    parser.add_argument("--no-training", action="store_true")
    args = parser.parse_args(arguments)
    print("task, Chronos-2's MAE, then over it: pretrained, fine-tuned, from scratch, on all data")
    for task in args.tasks:
        sample = Sample(TASKS[task], args.issues)
        theirs = sample.chronos(Path("runs/short", task, f"chronos-{args.issues}.npy"))
        ours, speed = zero_shot(task, sample, args.weights)
        found = [ours]
        if not args.no_training:
            tuned = "--model=pretrained", f"--model.weights={args.weights}"
            found.append(on_short_record(task, sample, f"tuned-{Path(args.weights).name}", *tuned))
            found.append(on_short_record(task, sample, "scratch", "--model=wlstme"))
        if (whole := Run(Path("runs", task, "wlstme-0"))).model.exists():  # from `accuracy.py`
            found.append(sample.of_run(whole))
        ratios = " ".join(f"{sample.error(one) / sample.error(theirs):.3f}" for one in found)
        print(
            f"{task:16}{sample.error(theirs):8.4g} {ratios}; the 90% range holds "
            f"{sample.held(ours):.1%} (Chronos-2 {sample.held(theirs):.1%}); {speed:,.0f} forecasts "
            f"a CPU-second, {speed / chronos_speed(sample):,.0f} times as many; "
            f"{np.isfinite(sample.observed).sum():,} values",
            flush=True,
        )


if __name__ == "__main__":
    main()
