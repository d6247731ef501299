"""`datamodule`: an experiment's data, for a Lightning `Trainer` of your own."""

from datamodules import splits
from datamodules.common.errors import UserError
from datamodules.loading.datamodule import StationDataModule
from datamodules.splits import Periods
from datamodules.station_data import StationData
from datamodules.store.opening import closing_files
from wlstme.networks.base.model import NetworkModel
from wlstme.registry import model_class
from wlstme.runs.config import ConfigLike, Overrides
from wlstme.runs.folder import Run
from wlstme.runs.opening import checked, new_experiment, without_test
from wlstme.training.fitting import stream_plan
from wlstme.training.validation import all_passes


class ExperimentDataModule(StationDataModule):
    """An epoch has as many forecasts as the training period. `forecaster` is the experiment's
    untrained network, whose `sizes` and `units` describe the batches."""

    def __init__(
        self,
        model: NetworkModel,
        seed: int,
        periods: Periods,
        known: StationData,
        whole: StationData,
    ) -> None:
        self.forecaster, passes = model.build(seed), model.settings.passes
        plan = stream_plan(model.settings, known, seed, self.forecaster.noise_size)
        spans = known.issue_ranges(periods.training)
        streams = passes.streams(known, spans, plan)
        forecasts = len(known.graph.ids) * sum(stop - start for start, stop in spans)
        batches = -(-forecasts // (plan.streams * plan.length * streams.size))
        super().__init__(
            streams,
            lambda: batches,
            passes,
            all_passes(known, periods.validation, passes),
            all_passes(whole, periods.test, passes),
        )


@closing_files()
def datamodule(config: ConfigLike, overrides: Overrides = ()) -> ExperimentDataModule:
    """The batches that the experiment's network would learn from, with all of the validation and
    test periods. It writes no run; features over `data.memory` are cached as for one in `runs/`."""
    asked, run = checked(config, overrides), Run("runs/datamodule")
    if not issubclass(kind := model_class(asked.model.name), NetworkModel):
        raise UserError(
            f"model: {asked.model.name} reads no batches. Name a network, such as wlstme."
        )
    experiment, schema, source = new_experiment(
        asked.model_copy(update={"pretrained_if_short": False})
    )
    whole = run.station_data(schema, source, experiment)
    periods = splits.periods_of(experiment.data.split, schema.clock)
    model = kind(kind.resolve(experiment.model, experiment.trainer, whole, periods)[0], schema)
    known = without_test(run, experiment, periods, whole)
    return ExperimentDataModule(model, experiment.seed, periods, known, whole)
