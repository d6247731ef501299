"""`train`: from a config to a trained and scored run."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from datamodules import splits
from datamodules.common.console import say
from datamodules.common.files import room_to_write
from datamodules.splits import Periods
from datamodules.station_data import StationData
from datamodules.store.opening import closing_files
from wlstme.bundles.parity import example_data
from wlstme.cluster import launch, ranks
from wlstme.evaluation.results import Results, span_text
from wlstme.evaluation.uncertainty import UNCERTAINTY_FILE
from wlstme.inference.isolation import require_isolation
from wlstme.models import Job, Model
from wlstme.registry import is_built_in, model_class
from wlstme.runs.config import ConfigLike, Experiment, Overrides
from wlstme.runs.folder import Run
from wlstme.runs.history import History
from wlstme.runs.opening import checked, open_run, without_test
from wlstme.runs.tracking import Tracker, tracking

OnValidation = Callable[[int, dict[str, float]], None]


@closing_files()
def train(
    config: ConfigLike,
    out: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    test: bool = True,
    report: bool = True,
    on_validation: OnValidation | None = None,
) -> Path:
    """Train the experiment into the folder `out`, or resume it there, and return that folder.

    `config` is a YAML file, a mapping, or several of them; `overrides` are dotted keys.
    With `test=False` it stops after validation, with no refit and no test scores; with
    `report=False` it draws no page. `on_validation` gets each validation's step and metrics on the
    first rank, and may raise to end the run.
    """
    asked, run = checked(config, overrides), Run(out)
    with room_to_write(out), ExitStack() as stack:
        if model_class(asked.model.name).distributed:
            plain, folder = asked.model_dump(mode="json"), os.path.abspath(out)
            options = {"test": test, "report": report}
            stack.enter_context(launch.joined(asked.trainer, "train", plain, folder, **options))
        elif not launch.is_first():
            return run.folder
        stack.enter_context(run.locked_by_first())
        experiment, data = open_run(asked, run)
        tracker = stack.enter_context(tracking(run, experiment))

        def record(step: int, metrics: dict[str, float]) -> None:
            tracker.log(step, metrics)
            if ranks.rank() == 0 and on_validation and "validation/loss" in metrics:
                on_validation(step, metrics)

        periods = splits.periods_of(experiment.data.split, data.schema.clock)
        start = Path(experiment.warm_start) if experiment.warm_start else None
        job = Job(
            experiment.seed, periods, record, run.checkpoints, experiment.trainer, start, test
        )
        model = _fitted(run, experiment, job, data)
        if experiment.final and ranks.rank() == 0:
            say(f"The run is in {run.folder}. It is a final fit, so it has no test scores.")
        elif test and not experiment.final:
            _test(run, experiment, periods, model, data, tracker, report)
    return run.folder


def _fitted(run: Run, experiment: Experiment, job: Job, data: StationData) -> Model:
    kind = model_class(experiment.model.name)
    last = run.folder / UNCERTAINTY_FILE if experiment.final else run.model
    if ranks.first(lambda: last.exists() and not (kind.distributed and run.has_checkpoints())):
        say(f"{run.folder} is trained already.")
        return run.load_model()
    period = span_text(job.periods.training, data.schema.clock)
    say(f"Training {experiment.model.name} on {len(data.graph.ids)} stations, {period}")
    model = kind(experiment.model, data.schema)
    stored, steps = ranks.first(lambda: (run.model.exists(), History(run.history).rows))
    if kind.distributed and not stored:
        _check_own(model)
    model.fit(without_test(run, experiment, job.periods, data), job)
    if not stored or ranks.first(lambda: len(History(run.history).rows) != len(steps)):
        _check_own(model)
    if experiment.final and job.final:
        return _calibrate_and_finish(run, experiment, job, model, data)
    ranks.first(lambda: run.save_model(model))
    return model


def _check_own(model: Model) -> None:
    """The tests hold the built-in models to the same check."""
    if not is_built_in(model.settings.name):
        require_isolation(model, example_data(model))


def _calibrate_and_finish(
    run: Run, experiment: Experiment, job: Job, model: Model, data: StationData
) -> Model:
    """Calibrate a final fit on validation. A model that has no refit then fits on all times anew."""
    from wlstme.inference.evaluator import Evaluator

    periods = job.periods
    evaluator = Evaluator.fitted(run, model, experiment, data, periods)
    if not (model.refitted or model.distributed):
        both = splits.Period.of((periods.training.ranges[0][0], periods.validation.ranges[0][1]))
        say(f"Fitting again on {span_text(both, data.schema.clock)}")
        model, folder = type(model)(experiment.model, data.schema), job.checkpoints / "final"
        model.fit(data, replace(job, periods=replace(periods, training=both), checkpoints=folder))
    ranks.first(lambda: run.save_model(model))
    ranks.first(evaluator.save)
    return model


def _test(
    run: Run,
    experiment: Experiment,
    periods: Periods,
    model: Model,
    data: StationData,
    tracker: Tracker,
    report: bool,
) -> None:
    from wlstme.inference.evaluator import assess
    from wlstme.inference.explanation import explain_and_report
    from wlstme.report.pages.run_page import main_figures
    from wlstme.report.terminal import print_scores

    if not ranks.first((run.test / "metrics.json").exists):
        assess(run, model, data, periods, experiment)
    elif ranks.rank() == 0:
        print_scores(Results(run.test))
    if ranks.rank() == 0:
        if report and not run.report.exists():
            explain_and_report(run, model, data, periods)
        tracker.log_results(Results(run.test), lambda: main_figures(run.folder) if report else {})
        say(f"The run is in {run.folder}")
