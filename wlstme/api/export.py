"""`export`: from a run or a checkpoint to a bundle that has been checked against it."""

import os
from pathlib import Path
from typing import Any

import wlstme
from datamodules import splits
from datamodules.common.console import say
from datamodules.common.errors import UserError, listing
from datamodules.common.files import replacing
from datamodules.store.opening import closing_files
from wlstme import kriging
from wlstme.api.load_model import load_model
from wlstme.bundles import bundle
from wlstme.bundles.bundle import Trained
from wlstme.bundles.parity import example_data, require_parity
from wlstme.evaluation.results import Results
from wlstme.evaluation.uncertainty import UNCERTAINTY_FILE, Uncertainty
from wlstme.models import GRAPH_FILE, MODEL_FOLDER, Model
from wlstme.registry import is_built_in
from wlstme.runs.folder import Run

Location = str | os.PathLike[str]


@closing_files()
def export(run: Location, out: Location, *, store: Location | None = None) -> Path:
    """Write a run, or one of its checkpoints, as a bundle in the folder `out`, and return that.

    A checkpoint with other weights than its run's is calibrated anew, on the run's store or on
    `store` if that has moved. Nothing is written unless the bundle forecasts as the original does.
    """
    path, out = Path(run), Path(out)
    _check_destination(out)
    if not path.exists():
        raise UserError(f"There is no run or checkpoint at {path}.")
    trained, record = (
        _from_checkpoint(path, store) if path.is_file() else _from_run(Run(path), store)
    )
    model = trained.model
    if model.runtime == "plain" and not is_built_in(model.settings.name):
        raise UserError(
            f"{model.settings.name} is Python code of your own, which a bundle never runs. "
            f"Forecast from the run's folder instead: `wlstme forecast {path} ...`."
        )
    metadata, data = _describe(trained) | record | _machine_part(trained), example_data(model)
    with replacing(out, stale=[MODEL_FOLDER, GRAPH_FILE]) as folder:
        folder.mkdir()
        try:
            model.export(folder, data)
            bundle.seal(folder, metadata)
            difference = require_parity(model, bundle.load_bundle(folder).model, data)
        except OSError:
            raise
        except Exception as error:  # a user's network can fail in torch or onnxruntime in any way
            cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
            raise UserError(
                f"{model.settings.name} does not export faithfully, so nothing was written: {cause}. "
                "A network must take sizes from tensor.shape, not len(), not branch on values, "
                "and not depend on which stations share a tile. "
                "`wlstme forecast` still works from the run's folder."
            ) from error
    say(f"Wrote {out}. It agrees with {path} within {difference:.0e} standard deviations.")
    if trained.note:
        say(trained.note)
    return out


def _check_destination(out: Path) -> None:
    """Only an earlier bundle is replaced, and only if nothing else has been put in it."""
    if out.is_file():
        raise UserError(f"--out: {out} is a file, and a bundle is a folder. Choose another name.")
    found = {path.name for path in out.iterdir()} if out.is_dir() else set()
    ours = {bundle.METADATA_FILE, MODEL_FOLDER, GRAPH_FILE, ".DS_Store"}
    if others := sorted(found - ours if bundle.METADATA_FILE in found else found):
        raise UserError(
            f"--out: {out} holds {listing(others, 3)}, which exporting would delete. "
            "Choose a new folder."
        )


def _from_run(run: Run, store: Location | None) -> tuple[Trained, dict[str, Any]]:
    trained = Trained.of_run(run)
    if not (run.folder / UNCERTAINTY_FILE).exists():  # it stopped before it was scored
        trained = Trained(trained.model, _calibrate(trained.model, run, store))
    scored = (run.test / "metrics.json").is_file()
    return trained, {"periods": _periods(run)} | (_scores(run) if scored else {"scores": None})


def _scores(run: Run) -> dict[str, Any]:
    """The test scores, and each target's MAE by station and by lead, which `verify` holds it to."""
    results = Results(run.test)
    mae: dict[str, dict[str, Any]] = {name: {} for name in results.metrics}
    for part in ("station", "lead", *["period"] * bool(results.derived)):
        for name, rows in results.table(part).dropna(subset="mae").groupby("target"):
            mae[name][part] = dict(zip(rows[part].astype(str), rows["mae"], strict=True))
    return {"scores": results.metrics, "mae_by": mae}


def _from_checkpoint(path: Path, store: Location | None) -> tuple[Trained, dict[str, Any]]:
    model, run = load_model(path), Run(path.absolute().parent.parent)
    if not run.record.is_file() or run.schema() != model.schema:
        if model.quantiles:
            say(
                f"{path} is not in its run's folder, which holds the validation period and the "
                "thresholds. The bundle's quantiles are not calibrated, it has no thresholds, and "
                "it forecasts sites without kriging."
            )
        plain = Uncertainty.uncalibrated(model.schema, model.quantiles, model.threshold)
        return Trained(model, plain), {"periods": None, "scores": None}
    if run.model.is_dir() and _same_weights(model, run.load_model()):
        return _from_run(run, store)
    return Trained(model, _calibrate(model, run, store)), {"periods": _periods(run), "scores": None}


def _same_weights(one: Any, other: Any) -> bool:
    ours, theirs = one.forecaster.state_dict(), other.forecaster.state_dict()
    return ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)


def _calibrate(model: Model, run: Run, store: Location | None) -> Uncertainty:
    from wlstme.inference.evaluator import training_data
    from wlstme.inference.uncertainty_fit import fit_uncertainty

    experiment = run.experiment({"data.store": os.fspath(store)} if store else {})
    if not (model.quantiles or kriging.applies(model) or experiment.data.derived):
        return Uncertainty.uncalibrated(model.schema, [], model.threshold)
    try:
        data, periods = training_data(run, experiment)
    except UserError as error:
        raise UserError(
            f"Calibrating these weights needs the training store; name it with --store. {error}"
        ) from None
    say(f"Calibrating on {periods.validation.describe(model.schema.clock)}")
    return fit_uncertainty(model, data, periods, experiment.evaluation, experiment.data.derived)


def _periods(run: Run) -> dict[str, str]:
    clock = run.schema().clock
    periods = splits.periods_of(run.experiment().data.split, clock)
    return {name: period.describe(clock) for name, period in vars(periods).items()}


def _describe(trained: Trained) -> dict[str, Any]:
    """What a person wants to know of a bundle. It names no path of the exporting machine."""
    model, schema = trained.model, trained.model.schema
    return {
        "wlstme": wlstme.__version__,
        "model": model.settings.model_dump(mode="json"),
        "step": str(schema.clock),
        "horizon": schema.horizon,
        "history": trained.history,
        "variables": {
            role: {name: schema.scales[name].units for name in getattr(schema, role)}
            for role in ("targets", "past", "future")
        },
        "derived": {name: str(one) for name, one in trained.uncertainty.derived.items()},
        "observed_future": trained.observed_future,
        "note": trained.note,
    }


def _machine_part(trained: Trained) -> dict[str, Any]:
    return {
        "runtime": trained.model.runtime,
        "uncertainty": trained.uncertainty.to_json(),
        "schema": trained.model.schema.to_json(),
    }
