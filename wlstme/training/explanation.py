"""What a fitted model learned, measured on a small sample of the validation period."""

from typing import Any

from datamodules.console import say
from datamodules.files import write_json
from datamodules.splits import Periods
from datamodules.station_data import StationData
from wlstme.models import Model
from wlstme.report.run_page import try_report
from wlstme.report.scored import EXPLANATION_FILE, EXPLANATION_VERSION
from wlstme.runs import Run
from wlstme.training.importance import permutation_importance


def explain(model: Model, data: StationData, periods: Periods) -> dict[str, Any]:
    """The importance of each input and, for a network that has them, its neighbour weights."""
    found = {
        "version": EXPLANATION_VERSION,
        "importance": permutation_importance(model.validated(), data, periods),
    }
    if hasattr(model, "forecaster"):
        from wlstme.training.neighbour_weights import neighbour_weights

        found |= neighbour_weights(model.forecaster, data, periods.validation)
    return found


def explain_and_report(run: Run, model: Model, data: StationData, periods: Periods) -> None:
    """Store the explanation and write the page, on one rank. Neither can fail a finished run."""
    try:
        write_json(run.folder / EXPLANATION_FILE, explain(model, data, periods))
    except Exception as error:
        say(f"The report leaves out what the model learned ({type(error).__name__}: {error}).")
    try_report(run.folder)
