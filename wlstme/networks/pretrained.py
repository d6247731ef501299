"""`pretrained`: a WLSTME that has learned from many networks, and is fine-tuned on this one."""

import os
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field

from datamodules.common.console import say
from datamodules.common.errors import UserError
from datamodules.config import DataConfig, Location
from datamodules.loading.series import SeriesPasses
from datamodules.series.parts import tile_windows
from datamodules.series.pool import NEIGHBOURS, PAST
from datamodules.splits import Periods
from datamodules.station_data import StationData
from wlstme.cluster import launch, ranks
from wlstme.models import USUAL_QUANTILES, Job, Quantiles
from wlstme.networks.base.defaults import usual_loss
from wlstme.networks.base.model import WEIGHTS, NetworkModel, read_weights
from wlstme.networks.base.tracing import Arrays, Axes
from wlstme.nn.forecaster import Forecaster
from wlstme.nn.series import SeriesForecaster, SeriesNetwork, SeriesObjective
from wlstme.pretrained_files import NAME, pretrained_files, why_unsuited
from wlstme.stream_model import SeriesModel
from wlstme.training.settings import NetworkSettings

HIDDEN, FUSION = 160, 128
GPU_SERIES = 8_192
"""In a pass of forecasts."""


class PretrainedSettings(NetworkSettings):
    """`pretrained`."""

    weights: Location | None = NAME
    """Where it starts: `pretrained`, which comes with wlstme, or a run of `wlstme pretrain`."""
    loss: Literal["mae", "mse"] | None = None  # type: ignore[assignment]
    """The point forecast is the median for `mae`, and the mean for `mse`. Default: as for `wlstme`."""
    quantiles: Quantiles = Field(USUAL_QUANTILES)
    """Levels of the quantiles to predict. Those beyond 0.01 and 0.99 are taken there."""
    steps: int = Field(200, ge=0)
    """Of fine-tuning, which is undone unless validation gains. 0 scores the weights as they are."""
    streams: int = Field(128, ge=1, le=65_536)
    """Forecasts in a batch, over all ranks."""
    rate: float = Field(1e-4, gt=0)
    """The highest learning rate."""
    weight_decay: float | None = Field(0.02, ge=0)
    """AdamW's weight decay."""
    checks: int = Field(4, ge=1)
    """Validations during training."""
    refit: float = Field(0.25, ge=0, le=10)
    """After validation, go on with the validation period too, for this share of `steps`."""
    neighbours: int = Field(NEIGHBOURS, ge=0, le=NEIGHBOURS)
    """Neighbours of each station."""
    nearest: int = Field(NEIGHBOURS, ge=1)
    """How many of them are the nearest. Default: all."""
    hidden: int | None = Field(None, ge=1, le=1_024)
    """The width of the LSTM. Default: that of `weights`, or 160."""
    fusion: int | None = Field(None, ge=1, le=1_024)
    """The width of the fusion MLP. Default: that of `weights`, or 128."""
    # A forecast is a stream of one station and one issue time, without a state.
    members: Literal[1] = 1
    patch: Literal[1] = 1
    turns: Literal[1] = 1
    length: Literal[1] = 1
    warm_up: Literal[1] = 1
    hide: Literal[0] = 0
    peaks: Literal[0] = 0
    outage: None = None

    objective_class: ClassVar = SeriesObjective

    @property
    def passes(self) -> SeriesPasses:
        return SeriesPasses(1)

    def for_data(self, config: DataConfig) -> Self:
        if reason := why_unsuited(config):
            raise UserError(f"model: {NAME} cannot be used, as {reason}. Use wlstme.")
        return self


class Pretrained(SeriesModel, NetworkModel):
    """The same weights forecast every target, each from its own recent history."""

    Settings = PretrainedSettings
    search_space: ClassVar = {"model.rate": {"low": 5e-5, "high": 2e-3, "log": True}}

    def build(self, seed: int) -> Forecaster:
        settings = self.settings
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = SeriesNetwork(settings.hidden, settings.fusion)
        return SeriesForecaster(network, settings.quantiles, settings.loss == "mse").eval()

    @classmethod
    def defaults(cls, settings: Any, data: StationData, periods: Periods, gpu: bool) -> Any:
        found = {"hidden": settings.hidden or HIDDEN, "fusion": settings.fusion or FUSION}
        if place := settings.weights:
            made = pretrained_files(place)[1]
            found = {key: made[key] for key in found}
            for key in (key for key in found if getattr(settings, key) not in (None, found[key])):
                raise UserError(f"model.{key}: the weights of {place} have {found[key]}.")
            found["weights"] = NAME if place.lower() == NAME else os.path.abspath(place)
        return settings.model_copy(
            update=found | {"loss": settings.loss or usual_loss(data.schema)}
        )

    def fit(self, data: StationData, job: Job) -> None:
        from wlstme.training.fitting import fit

        if job.warm_start:
            raise UserError(f"warm_start: {NAME} starts from model.weights. Give only that.")
        start, device = self.build(job.seed), launch.device(job.trainer)
        if self.settings.weights:
            _read(start, pretrained_files(self.settings.weights)[0])
        if self.settings.steps:
            self.restore(fit(start, self.settings, self.passes, data, job))
            self.forecaster.to(device)
        if not self.settings.steps or self._is_no_worse(start.to(device), data, job):
            self.forecaster, self.before_refit = start, None
        self.forecaster.requires_grad_(False).to(device)

    def _is_no_worse(self, start: Forecaster, data: StationData, job: Job) -> bool:
        from wlstme.training.own_classes import objective
        from wlstme.training.validation import ValidationSample, sampled_passes

        if not self.settings.weights:
            return False
        scored = objective(self.settings, self.schema).to(start.device)
        forecasters = start, self.validated().forecaster
        samples = [ValidationSample(self.schema.targets) for _ in forecasters]
        for one in sampled_passes(data, job.periods.validation, self.passes):
            arrays = self.passes.batch(*one)
            batch = {name: torch.tensor(x, device=start.device) for name, x in arrays.items()}
            with torch.no_grad():
                for sample, forecaster in zip(samples, forecasters, strict=True):
                    sample.add(forecaster, scored, batch)
        losses = [sample.score()["validation/loss"] for sample in samples]
        keeps = ranks.first(lambda: losses[0] <= losses[1])
        say(
            f"Validation loss {losses[0]:.4g} as pretrained, {losses[1]:.4g} fine-tuned: keeping the "
            f"{'pretrained' if keeps else 'fine-tuned'} weights."
        )
        return keeps

    @property
    def series_in_a_pass(self) -> int:
        return GPU_SERIES if self.forecaster.device.type == "cuda" else 4 * super().series_in_a_pass

    def explain(self, data: StationData, period: Any) -> dict[str, Any]:
        return {}

    def example(self, data: StationData) -> tuple[Arrays, Axes]:
        batch = next(tile_windows(data, np.arange(1), data.source.start + PAST + np.arange(3), 3))
        del batch["observed"]
        axes = {name: {0: "series"} for name in batch}
        for name in ("own", "days_off", "near", "others"):
            axes[name][batch[name].ndim - 1] = "column"
        axes["others"][2] = "variable"
        return batch, axes | {"leads": {0: "lead"}, "forecast": {0: "series", 1: "lead"}}


def _read(forecaster: Forecaster, folder: Path) -> None:
    weights = read_weights(folder / WEIGHTS)
    try:
        forecaster.load_state_dict(weights)
    except RuntimeError:
        raise UserError(f"The pretrained weights in {folder} are damaged. Restore them.") from None
