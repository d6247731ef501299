"""`train`: from a config to a trained and scored run."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from datamodules import splits
from datamodules.console import say
from datamodules.errors import UserError
from datamodules.source import Source
from datamodules.station_data import StationData
from datamodules.store import closing_files
from wlstme.cluster import launch, ranks
from wlstme.config import ConfigLike, Overrides
from wlstme.evaluation.results import Results, span_text
from wlstme.models import Job, Model, model_class
from wlstme.runs import Run
from wlstme.training.history import History
from wlstme.training.preparation import checked, is_network, open_run
from wlstme.training.tracking import Tracker, tracking

OnValidation = Callable[[int, dict[str, float]], None]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@closing_files()
def train(
    config: ConfigLike,
    out: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    test: bool = True,
    on_validation: OnValidation | None = None,
) -> Path:
    """Train the experiment into the folder `out`, or resume it there, and return that folder.

    `config` is a YAML file, a mapping, or several of them; `overrides` are dotted keys.
    With `test=False` it stops after validation, with no refit and no test scores. `on_validation`
    gets each validation's step and figures on the first rank, and may raise to end the run.
    """
    asked, run = checked(config, overrides), Run(out)
    with _room_to_write(), ExitStack() as stack:
        if is_network(asked):
            plain, folder = asked.model_dump(mode="json"), os.path.abspath(out)
            stack.enter_context(launch.joined(asked.trainer, "train", plain, folder, test=test))
        elif not launch.is_first():
            return run.folder
        if ranks.rank() == 0:
            stack.enter_context(run.locked())
        experiment, data = open_run(asked, run)
        history = History(run.history)
        tracker = stack.enter_context(tracking(run, experiment, history))

        def record(step: int, figures: dict[str, float]) -> None:
            if ranks.rank() == 0:
                history.add(step, figures)
                tracker.log(step, figures)
                if on_validation and "validation/loss" in figures:
                    on_validation(step, figures)

        periods = splits.periods_of(experiment.data.split, data.schema.clock)
        job = Job(experiment, run, periods, record, final=test)
        model = _fitted(job, data)
        if test:
            _test(job, model, data, tracker)
    return run.folder


def _fitted(job: Job, data: StationData) -> Model:
    experiment, run = job.experiment, job.run
    if run.model.exists() and not (is_network(experiment) and any(run.checkpoints.glob("*.ckpt"))):
        say(f"{run.folder} is trained already.")
        return run.load_model()
    period = span_text(job.periods.training, data.schema.clock)
    say(f"Training {experiment.model.name} on {len(data.graph.ids)} stations, {period}")
    model = model_class(experiment.model.name)(experiment.model, data.schema)
    model.fit(_without_test(job, data), job)
    ranks.first(lambda: run.save_model(model))
    return model


def _without_test(job: Job, data: StationData) -> StationData:
    """A blocked split trains on times after its test part, whose history would reach into it."""
    if job.experiment.data.split.scheme != "blocked":
        return data
    whole = data.source
    kept = whole.dataset.isel(time=~job.periods.test.contains(whole.steps))
    source = Source(kept, whole.stations, (whole.start, whole.stop), whole.delay)
    return job.run.station_data(data.schema, source, job.experiment)


def _test(job: Job, model: Model, data: StationData, tracker: Tracker) -> None:
    from wlstme.evaluation.summary import print_scores
    from wlstme.training.assessment import assess
    from wlstme.training.explanation import explain_and_report

    run = job.run
    if not ranks.first((run.test / "metrics.json").exists):
        assess(run, model, data, job.periods, job.experiment)
    elif ranks.rank() == 0:
        print_scores(Results(run.test))
    if ranks.rank() == 0:
        if not run.report.exists():
            explain_and_report(run, model, data, job.periods)
        tracker.log_results(Results(run.test))
        say(f"The run is in {run.folder}")


@contextmanager
def _room_to_write() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise UserError(
            f"There is no room to write ({error.strerror}). What was saved is intact: "
            "free some space, and the same command resumes."
        ) from None
