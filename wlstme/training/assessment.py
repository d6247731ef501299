"""`evaluate`, and the end of `train`: from a fitted model to a folder of results."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from datamodules import fitting, splits
from datamodules.console import say
from datamodules.errors import UserError
from datamodules.files import replacing, write_json
from datamodules.moves import mark_moved
from datamodules.splits import Period, Periods
from datamodules.station_data import StationData
from datamodules.store import StoreLike, closing_files, open_store
from wlstme.baselines.naive import Normals
from wlstme.cluster import launch, ranks
from wlstme.cluster.workers import workers
from wlstme.config import Experiment, Overrides, merged
from wlstme.evaluation import archive
from wlstme.evaluation.results import PREDICTIONS, REFERENCES, Results, write_scores
from wlstme.evaluation.summary import print_scores
from wlstme.evaluation.uncertainty import UNCERTAINTY_FILE, Uncertainty
from wlstme.models import Model
from wlstme.runs import Run, own_source
from wlstme.stream_model import StreamModel
from wlstme.training import rescoring
from wlstme.training.calibrating import fit_uncertainty
from wlstme.training.scoring import Scoring

NORMALS_FILE = "normals.npz"
NEED_TRAINING_STORE = ("evaluation.above", "evaluation.below", "evaluation.calibrate")


def assess(
    run: Run, model: Model, data: StationData, periods: Periods, experiment: Experiment
) -> Results:
    """Calibrate a fitted model, then predict and score its test period. All ranks must call it."""
    assessor, period = _Assessor.fitted(run, model, experiment, data, periods), periods.test
    ranks.first(assessor.save)
    if store := experiment.data.test_store:
        data = run.open_data(experiment, mark_moved(model.schema, open_store(store)))
        period = Period.of((data.source.start, data.source.stop))
    return assessor.write(run.test, data, period, store or experiment.data.store)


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
    experiment.evaluation.check(experiment.data.targets)
    model, trainer = folder.load_model(), asked.get("trainer") or {}
    with ExitStack() as stack:
        if isinstance(model, StreamModel):
            if isinstance(store, xr.Dataset):
                trainer = {"devices": 1} | trainer
                if trainer["devices"] != 1:
                    raise UserError(
                        "Several ranks cannot share a dataset in memory. Save it first."
                    )
            call = os.path.abspath(run), _described(store), asked
            stack.enter_context(launch.joined(trainer, "evaluate", *call))
            model.forecaster.to(launch.device(trainer))  # type: ignore[attr-defined]
        elif not launch.is_first():
            return None
        if store is None and not changed and _is_as_trained(folder, model, experiment):
            if ranks.rank() == 0:
                stack.enter_context(folder.locked())
            results = assess(folder, model, *training_data(folder, experiment), experiment)
        else:
            results = _assess_apart(folder, model, store, experiment, changed)
    if launch.is_first():
        from wlstme.report.run_page import try_report

        try_report(folder.folder, results.folder)
    return results


def training_data(run: Run, experiment: Experiment) -> tuple[StationData, Periods]:
    """A run's own data and periods, from where `experiment` says that the store now lies."""
    as_trained = experiment.data.model_copy(update={"split": run.experiment().data.split})
    data = run.open_data(experiment.model_copy(update={"data": as_trained}))
    return data, splits.periods_of(as_trained.split, data.schema.clock)


def _is_as_trained(run: Run, model: Model, experiment: Experiment) -> bool:
    """Whether scoring again can replace the run's own results with no loss."""
    config, schema = experiment.data, model.schema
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
    saved = all((run.folder / name).is_file() for name in (UNCERTAINTY_FILE, NORMALS_FILE))
    if saved and not any(key.startswith(NEED_TRAINING_STORE) for key in changed):
        assessor = _Assessor.saved(run, model, experiment)
    else:
        assessor = _Assessor.fitted(run, model, experiment, *training_data(run, experiment))
    store = (experiment.data.test_store or experiment.data.store) if store is None else store
    out = run.folder / "evaluations" / rescoring.folder_name(store, changed)
    data = run.station_data(model.schema, source, experiment)
    return assessor.write(out, data, period, _described(store))


def _described(store: StoreLike | None) -> str | None:
    if isinstance(store, xr.Dataset):
        return "a dataset in memory"
    return None if store is None else os.fspath(store)


@dataclass(frozen=True)
class _Assessor:
    """A model with all that its scores need from the training and validation periods."""

    run: Run
    model: Model
    experiment: Experiment
    uncertainty: Uncertainty
    normals: Normals

    @classmethod
    def fitted(
        cls, run: Run, model: Model, experiment: Experiment, data: StationData, periods: Periods
    ) -> "_Assessor":
        uncertainty = fit_uncertainty(model, data, periods, experiment.evaluation)
        normals = Normals.fit(data, periods.training, uncertainty.events)
        return cls(run, model, experiment, uncertainty, normals)

    @classmethod
    def saved(cls, run: Run, model: Model, experiment: Experiment) -> "_Assessor":
        uncertainty = Uncertainty.of_run(run.folder, model.schema, model.quantiles, model.threshold)
        return cls(run, model, experiment, uncertainty, Normals.load(run.folder / NORMALS_FILE))

    def save(self) -> None:
        with replacing(self.run.folder / NORMALS_FILE) as fresh:
            self.normals.save(fresh)
        write_json(self.run.folder / UNCERTAINTY_FILE, self.uncertainty.to_json())

    def write(self, out: Path, data: StationData, period: Period, store: str | None) -> Results:
        """All ranks write in a draft, which replaces `out` only when it is complete."""
        experiment = self.experiment
        scoring = Scoring(
            self.model, data, period, experiment.evaluation, self.uncertainty, self.normals
        )
        about = {"model": experiment.model.name, "seed": experiment.seed, "store": store}
        about["refitted"] = self.model.refitted
        about |= scoring.about() | {"recipe": rescoring.recipe(self.run)}
        with ExitStack() as stack:
            draft = ranks.first(lambda: stack.enter_context(replacing(out)))
            tallies = scoring.run(draft)
            if ranks.rank() == 0:
                archive.seal(draft / PREDICTIONS)
                archive.seal(draft / REFERENCES)
                write_scores(draft, tallies, about)
        results = ranks.first(lambda: Results(out))
        if ranks.rank() == 0:
            print_scores(results)
        return results
