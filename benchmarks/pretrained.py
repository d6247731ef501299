"""Pretrained weights beside Chronos-2, on networks that they never saw: `make benchmark-pretrained`.

    python -m benchmarks.pretrained [TASK...] [--weights RUN] [--issues 30] [--no-training]

All models forecast the same sample of the test period: at each issue time, one of Chronos-2's tiles
of up to 16 stations. Those that train get the 45 days before it, or a year of daily data. Their
runs, and Chronos-2's forecasts, stay in runs/short/.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

import wlstme
from benchmarks.accuracy import TASKS
from datamodules.splits import odd_stride, periods_of
from datamodules.station_data import StationData
from wlstme.bundles.runtime import ExportedSeries, ExportedSettings
from wlstme.pretrained_files import pretrained_files
from wlstme.registry import model_class
from wlstme.runs.folder import Run
from wlstme.runs.opening import checked, new_experiment
from wlstme.training.precision import has_bfloat16

UNSEEN = ["argentina", "germany-pm10", "pjm-load", "losloop", "montevideo-bus"]
DAYS, DAILY_DAYS, VALIDATION_SHARE = 45, 365, 0.2


def opened(task, model):
    experiment, schema, source = new_experiment(checked(TASKS[task], [f"--model={model}"]))
    return experiment, StationData(schema, source)


def forecasts(model, data, cases):
    """The 5%, 50% and 95% quantiles on (forecast, lead, 3), and the forecasts per CPU-second."""
    began = time.process_time()
    found = [
        model.predict(data, data.graph.tile(stations), t, t + 1).quantiles[0, :, :, 0, ::2]
        for t, stations in cases
    ]
    found = np.concatenate(found, axis=1).swapaxes(0, 1)
    return found, len(found) / (time.process_time() - began)


class Sample:
    """Issue times of a task's test period, each with some stations."""

    def __init__(self, task, issues):
        self.task, self.folder, self.issues = task, Path("runs/short", task), issues
        self.experiment, self.data = experiment, data = opened(task, "chronos")
        self.clock, groups = data.schema.clock, data.graph.groups
        self.periods = periods_of(experiment.data.split, self.clock)
        ((start, stop),) = self.periods.test.ranges
        self.every = odd_stride((stop - start) // issues, 7 * self.clock.per_day)
        self.times = [t for t in range(start, stop - 1) if t % self.every == 0]
        stride = odd_stride(0.38 * len(groups), len(groups))  # so that all tiles have their turn
        self.cases = [(t, groups[n * stride % len(groups)]) for n, t in enumerate(self.times)]
        self.observed = np.concatenate(
            [
                np.where(t + data.schema.leads < stop, data.targets(at, t, t + 1)[:, 0, 0], np.nan)
                for t, at in self.cases
            ]
        )

    def chronos(self):
        """Its speed is that of the model `chronos`. The sample is made faster, in bfloat16."""
        model = model_class("chronos")(self.experiment.model, self.data.schema)
        assert model.pipeline  # loaded before the clock starts
        if not (kept := self.folder / f"chronos-{self.issues}.npy").exists():
            kept.parent.mkdir(parents=True, exist_ok=True)
            with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(False)):
                np.save(kept, forecasts(model, self.data, self.cases)[0])
        return np.load(kept), forecasts(model, self.data, self.cases[:1])[1]

    def zero_shot(self, weights):
        """Its speed is that of forecasting the whole network, one issue time after another."""
        (folder, made), data = pretrained_files(weights), opened(self.task, "pretrained")[1]
        model = ExportedSeries(ExportedSettings.parse(made), data.schema)
        model.load_export(folder)
        whole = [(t, stations) for t in self.times[:10] for stations in data.graph.groups]
        return forecasts(model, data, self.cases)[0], forecasts(model, data, whole)[1]

    def trained(self, name, *overrides):
        clock, test = self.clock, self.periods.test.ranges[0][0]
        days = DAYS if clock.per_day > 1 else DAILY_DAYS
        overrides = [*overrides, f"--evaluation.every={self.every}", "--evaluation.calibrate=false"]
        if (start := test - days * clock.per_day) > self.periods.training.ranges[0][0]:
            validation = test - int(VALIDATION_SHARE * (test - start))
            steps = {"start": start, "validation": validation, "test": test}
            overrides += [f"--data.split.{key}={clock.label(step)}" for key, step in steps.items()]
        run = Run(self.folder / name)
        if not run.model.exists():
            wlstme.train(TASKS[self.task], run.folder, overrides, report=False)
        return forecasts(run.load_model(), run.open_data(), self.cases)[0]

    def mae(self, found):
        return np.nanmean(np.abs(found[..., 1] - self.observed))

    def held(self, found):
        inside = (found[..., 0] <= self.observed) & (self.observed <= found[..., 2])
        return inside[np.isfinite(self.observed)].mean()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=UNSEEN, metavar="TASK")
    parser.add_argument("--weights", default="pretrained", help="or a run of `wlstme pretrain`")
    parser.add_argument("--issues", type=int, default=60)
    parser.add_argument("--no-training", action="store_true")
    args = parser.parse_args(arguments)
    print("task, Chronos-2's MAE, then over it: pretrained, fine-tuned, from scratch, on all data")
    for task in args.tasks:
        sample = Sample(task, args.issues)
        (theirs, their_speed), (ours, speed) = sample.chronos(), sample.zero_shot(args.weights)
        found = [ours]
        if not args.no_training:
            tuned = "--model=pretrained", f"--model.weights={args.weights}"
            found.append(sample.trained(f"tuned-{Path(args.weights).name}", *tuned))
            found.append(sample.trained("scratch", "--model=wlstme"))
        if (whole := Run(Path("runs", task, "wlstme-0"))).model.exists():  # from `accuracy.py`
            found.append(forecasts(whole.load_model(), whole.open_data(), sample.cases)[0])
        ratios = " ".join(f"{sample.mae(one) / sample.mae(theirs):.3f}" for one in found)
        print(
            f"{task:16}{sample.mae(theirs):8.4g} {ratios}; the 90% range holds "
            f"{sample.held(ours):.1%} (Chronos-2 {sample.held(theirs):.1%}); {speed:,.0f} forecasts "
            f"a CPU-second, {speed / their_speed:,.0f} times as many; "
            f"{np.isfinite(sample.observed).sum():,} values",
            flush=True,
        )


if __name__ == "__main__":
    main()
