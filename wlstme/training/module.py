"""The Lightning module that all stream networks share."""

import copy
import math
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from datamodules.schema import Schema
from datamodules.streams import StreamPlan
from wlstme.cluster import ranks
from wlstme.nn.forecaster import Forecaster
from wlstme.nn.losses import Objective, masked
from wlstme.nn.preparation import true_level
from wlstme.training.checkpoints import CHECKPOINT_VERSION, VERSION_KEY, Refit
from wlstme.training.network_settings import NetworkSettings

CLIP_NORM = 1.0
WARM_SHARE = 0.05
REFIT_RATE = 0.5
"""A refit's highest learning rate, as a share of the model's."""
REFIT_AVERAGING = 3
"""A refit is short, so it averages its weights over this many times the model's share."""


class StreamModule(LightningModule):
    """Trains a forecaster on streams, carrying each stream's state from batch to batch."""

    def __init__(
        self,
        forecaster: Forecaster,
        settings: NetworkSettings,
        schema: Schema,
        plan: StreamPlan,
        refit: Refit | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.schema, self.plan, self.refit = settings, schema, plan, refit
        self.first, self.steps = (refit.first, refit.steps) if refit else (0, settings.steps or 1)
        self.highest_rate = settings.rate * (REFIT_RATE if refit else 1)
        self.averaging = settings.averaging * (REFIT_AVERAGING if refit else 1)
        self.forecaster = forecaster.train()
        self.average = copy.deepcopy(forecaster).eval().requires_grad_(False)
        stds = torch.tensor(
            [schema.scales[name].local or schema.scales[name].std for name in schema.targets]
        )
        by_station = np.array([schema.stations.stds[name] for name in schema.targets], np.float32)
        self.objective = Objective(
            settings.loss, stds, torch.tensor(by_station.T), settings.quantiles
        )
        self.clip_norm = CLIP_NORM / len(forecaster.members) ** 0.5
        # Not a buffer: DDP would overwrite every rank's state with the first rank's.
        self.state: Tensor | None = None
        self._trained: list[Tensor] = list(forecaster.parameters())
        self._averaged: list[Tensor] = list(self.average.parameters())

    def training_step(self, batch: dict[str, Tensor], _: int) -> Tensor:
        """The local sum over the global count, so that any number of ranks gives one gradient."""
        # A user's own dropout draws from torch's generator, which checkpoints do not hold.
        seed = (self.plan.seed * 1_000_003 + self.global_step) * 4_099 + self.global_rank
        reseed = torch.cuda.manual_seed if self.on_gpu else torch.default_generator.manual_seed
        reseed(seed % 2**63)
        if self.state is None:
            streams, stations = batch["identity"].shape
            shape = (streams, self.plan.turns, stations, self.forecaster.state_size)
            self.state = batch["series"].new_zeros(shape)
        visit, turn = divmod(self.global_step, self.plan.turns)
        state = self.state[:, turn] * batch["carry"][:, None, None]
        spread_at = slice(at := (visit + turn) % self.plan.length, at + 1)
        scaled, after = self.forecaster.advance(batch, state.flatten(0, 1), spread_at)
        self.state[:, turn] = after.view_as(state)
        if self.plan.hide and not self.schema.static:  # attributes, such as height, explain offsets
            layout = self.forecaster.sizes.layout
            scaled = scaled._replace(level=true_level(batch, layout, scaled.level))
        targets, weights = masked(batch["targets"], batch["scored"])
        count = weights.sum()
        if self.trainer.world_size > 1:
            torch.distributed.all_reduce(count)
        summed = self.objective(
            scaled, self.forecaster.units, targets, weights, batch["stations"].flatten(), spread_at
        )
        return summed * (self.trainer.world_size / count.clamp(min=1))  # DDP takes the mean

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.settings.optimiser == "rmsprop":
            return torch.optim.RMSprop(self._trained, self.settings.rate, alpha=0.9, foreach=True)
        groups: list[dict[str, Any]] = [
            {
                "params": [w for w in self._trained if w.ndim > 1],
                "weight_decay": self.settings.weight_decay or 0,
            },
            {"params": [w for w in self._trained if w.ndim <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, self.settings.rate, betas=(0.9, 0.98), fused=True)

    @property
    def rate(self) -> float:
        """The learning rate, which depends on the step alone."""
        done = min((self.global_step + 1 - self.first) / self.steps, 1)
        return self.highest_rate * min(done / WARM_SHARE, 0.51 + 0.49 * math.cos(math.pi * done))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            group["lr"] = self.rate
        torch.nn.utils.clip_grad_norm_(self._trained, self.clip_norm, foreach=True)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        share = 1 / (1 + self.averaging * (self.global_step - self.first))
        super().optimizer_step(*args, **kwargs)
        with torch.no_grad():
            torch._foreach_lerp_(self._averaged, self._trained, share)
            # A user's own layers may keep running statistics.
            buffers = (model.members.buffers() for model in (self.average, self.forecaster))
            for averaged, trained in zip(*buffers, strict=True):
                averaged.copy_(trained)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[VERSION_KEY] = CHECKPOINT_VERSION
        checkpoint["hyper_parameters"] = {
            "model": self.settings.model_dump(mode="json"),
            "schema": self.schema.to_json(),
        }
        if self.refit:
            checkpoint["refit"] = dict(vars(self.refit))
        if self.state is not None:
            everyone = np.zeros((self.plan.streams, *self.state.shape[1:]), np.float32)
            everyone[self.plan.share(self.global_rank, self.trainer.world_size)] = (
                self.state.cpu().numpy()
            )
            checkpoint["stream_states"] = torch.from_numpy(ranks.total(everyone))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "stream_states" in checkpoint:
            mine = self.plan.share(self.global_rank, self.trainer.world_size)
            self.state = checkpoint["stream_states"][mine.start : mine.stop]

    def on_train_start(self) -> None:
        if self.refit and self.global_step == self.first:
            self.state = None
            for model in (self.forecaster, self.average):
                model.load_state_dict(self.refit.validated)
        if self.state is not None:
            self.state = self.state.to(self.device)
