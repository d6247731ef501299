"""A pretraining run's settings, and the model that learns from their corpus."""

from typing import Any

import numpy as np
import xarray as xr
from pydantic import Field

from datamodules import splits
from datamodules.common.errors import UserError
from datamodules.config import DataConfig
from datamodules.loading.corpus import Corpus, CorpusPasses, StoreSettings
from datamodules.schema import Schema, fitting
from datamodules.station_data import StationData
from datamodules.store.source import Source
from wlstme.cluster.trainer_settings import trainer_settings
from wlstme.networks.pretrained import Pretrained, PretrainedSettings
from wlstme.pretrained_files import NAME
from wlstme.runs.config import ConfigLike, Overrides, RunSettings, merged
from wlstme.runs.opening import absolute

FROM_SCRATCH = {"name": NAME, "weights": None, "steps": 20_000, "streams": 1_024, "rate": 4e-3}
FROM_SCRATCH |= {
    "checks": 16,
    "patience": 16,
    "averaging": 0.05,
    "muon": True,
    "weight_decay": 0.05,
}
MOST_VALIDATED = 2_048
SERIES, STEPS = "series", 1_000


class Pretraining(RunSettings):
    """The settings of `wlstme pretrain`. `seed`, `trainer` and `wandb` are as for `train`."""

    stores: list[StoreSettings] = Field([], max_length=1_000)
    """The stores to learn from. A path alone takes all of a store."""
    simulated: int = Field(0, ge=0, le=10_000)
    """Simulated networks of many kinds, which are drawn as often as all the stores together."""
    model: PretrainedSettings
    """As for `pretrained`, but by default from random `weights`, for 20,000 `steps` of 1,024
    `streams` at a `rate` of 0.004, with `muon`."""

    @classmethod
    def load(cls, config: ConfigLike, overrides: Overrides) -> "Pretraining":
        """With absolute paths."""
        values = merged(config, overrides)
        stores = values.get("stores") or []
        values["stores"] = [
            one if isinstance(one, dict) else {"store": one}
            for one in (stores if isinstance(stores, list) else [stores])
        ]
        values["model"] = FROM_SCRATCH | values.get("model", {}) | {"refit": 0}
        asked = cls.parse({key: value for key, value in values.items() if value is not None})
        trainer_settings(asked.trainer)
        if not (asked.stores or asked.simulated):
            raise UserError("stores: list the stores to learn from, or give `simulated` a number.")
        if asked.model.name != NAME or not asked.model.steps:
            raise UserError(f"model: only {NAME} is pretrained, and for at least one step.")
        for one in asked.stores:
            one.store = str(absolute(one.store))
        return asked


class OnCorpus(Pretrained):
    """To training, the whole corpus is one variable with a standard deviation of 1."""

    def __init__(self, settings: Any, schema: Schema, corpus: Corpus) -> None:
        super().__init__(settings, schema)
        self.corpus = corpus

    @property
    def passes(self) -> CorpusPasses:
        return CorpusPasses(1, self.corpus, min(4 * self.settings.streams, MOST_VALIDATED))


def one_variable(settings: PretrainedSettings) -> tuple[StationData, splits.Periods]:
    """That variable, as data whose periods number the batches of validation."""
    coords = {"station": np.array([SERIES], object), "time": np.arange(STEPS).astype("M8[h]")}
    values = (-1.0) ** np.arange(STEPS)[:, None]
    source = Source(xr.Dataset({SERIES: (("time", "station"), values)}, coords))
    split = splits.resolve(splits.Split(), source.clock, source.steps)
    config = DataConfig.parse({"store": SERIES, "targets": SERIES, "horizon": 2, "split": split})
    schema = fitting.fit_schema(config, settings, source)
    return StationData(schema, source), splits.periods_of(split, source.clock)
