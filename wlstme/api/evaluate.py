"""`evaluate`: score a trained run, on its own data or on others."""

import os
from contextlib import ExitStack
from typing import Any

import xarray as xr

from datamodules.common.console import say
from datamodules.common.errors import UserError
from datamodules.schema import fitting
from datamodules.store.opening import StoreLike, closing_files
from wlstme.cluster import launch, ranks
from wlstme.cluster.workers import workers
from wlstme.evaluation.results import Results
from wlstme.evaluation.uncertainty import UNCERTAINTY_FILE
from wlstme.inference import rescoring
from wlstme.inference.evaluator import NORMALS_FILE, Evaluator, assess, training_data
from wlstme.models import Model
from wlstme.runs.config import Experiment, Overrides, merged
from wlstme.runs.folder import Run, own_source

NEED_TRAINING_STORE = (
    "evaluation.above",
    "evaluation.below",
    "evaluation.calibrate",
    "evaluation.adapt",
    "data.derived",
)


@closing_files()
def evaluate(
    run: str | os.PathLike[str], store: StoreLike | None = None, overrides: Overrides = ()
) -> Results | None:
    """Predict and score with a trained run, on its own test period or on another store.

    Only the run's own data and settings write `RUN/test`. Anything else goes to a folder under
    `RUN/evaluations`. The result reads that folder and serves as its path; a rank with no share
    in the work gets None.
    """
    folder, asked = Run(run), merged((), overrides)
    experiment = folder.experiment(overrides)
    changed = rescoring.changes(folder.experiment(), experiment)
    experiment.evaluation.check(experiment.data)
    model, trainer = folder.load_model(), asked.get("trainer") or {}
    with ExitStack() as stack:
        if model.distributed:
            if isinstance(store, xr.Dataset):
                trainer = {"devices": 1} | trainer
                if trainer["devices"] != 1:
                    raise UserError(
                        "Several ranks cannot share a dataset in memory. Save it first."
                    )
            call = os.path.abspath(run), _described(store), asked
            stack.enter_context(launch.joined(trainer, "evaluate", *call))
            model.to(launch.device(trainer))
        elif not launch.is_first():
            return None
        if store is None and not changed and _is_as_trained(folder, model, experiment):
            if ranks.rank() == 0:
                stack.enter_context(folder.locked())
            results = assess(folder, model, *training_data(folder, experiment), experiment)
        else:
            results = _assess_apart(folder, model, store, experiment, changed)
    if launch.is_first():
        from wlstme.report.pages.run_page import try_report

        try_report(folder.folder, results.folder)
    return results


def _is_as_trained(run: Run, model: Model, experiment: Experiment) -> bool:
    """Whether scoring again can replace the run's own results with no loss."""
    config, schema = experiment.data, model.schema
    if experiment.final:  # it has no test period, and its calibration could not be made again
        return False
    if config.test_store and ranks.first(run.test.exists):  # nothing records what it held
        return False
    with workers(experiment.dask):
        found = fitting.fit_schema(config, experiment.model, own_source(schema, experiment))
    if found.fingerprint != schema.fingerprint:
        say(f"{config.store} has changed since training, so {run.test} is left as it is.")
    return found.fingerprint == schema.fingerprint


def _assess_apart(
    run: Run, model: Model, store: StoreLike | None, experiment: Experiment, changed: dict[str, Any]
) -> Results:
    source, period = rescoring.scope(model.schema, store, run.experiment(), experiment)
    files = [run.folder / name for name in (UNCERTAINTY_FILE, NORMALS_FILE)]
    saved = ranks.first(lambda: all(file.is_file() for file in files))
    rechosen = "evaluation.warn_at" in changed and experiment.evaluation.warn_at is None
    if saved and not rechosen and not any(key.startswith(NEED_TRAINING_STORE) for key in changed):
        evaluator = Evaluator.saved(run, model, experiment)
    else:
        evaluator = Evaluator.fitted(run, model, experiment, *training_data(run, experiment))
    store = (experiment.data.test_store or experiment.data.store) if store is None else store
    out = run.folder / "evaluations" / rescoring.folder_name(store, changed)
    data = run.station_data(model.schema, source, experiment)
    return evaluator.write(out, data, period, _described(store))


def _described(store: StoreLike | None) -> str | None:
    if isinstance(store, xr.Dataset):
        return "a dataset in memory"
    return None if store is None else os.fspath(store)
