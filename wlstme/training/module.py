"""The Lightning module that all networks share."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from torch import Tensor

from datamodules.loading.datamodule import Batch, StationDataModule
from wlstme.cluster import ranks
from wlstme.cluster.trainer_settings import TrainerSettings
from wlstme.cluster.watch import heartbeat
from wlstme.nn.forecaster import Forecaster
from wlstme.training import cuda_graph
from wlstme.training.checkpoints import CHECKPOINT_VERSION, VERSION_KEY, Refit
from wlstme.training.gradients import Gradients
from wlstme.training.optimizer import FlatOptimizer
from wlstme.training.own_classes import objective
from wlstme.training.settings import NetworkSettings
from wlstme.training.validation import ValidationSample

CLIP_NORM = 1.0
WARM_SHARE = 0.05
REFIT_RATE = 0.5
"""A refit's highest learning rate, as a share of the model's."""
REFIT_AVERAGING = 3
"""A refit is short, so it averages its weights over this many times the model's share."""


class StreamModule(LightningModule):
    """Trains a forecaster on streams, carrying each stream's state from batch to batch, and
    validates the moving `average` of its weights.

    A trip through Lightning's loop costs as much as a GPU's step, so `training_step` takes steps
    until `is_due` says that there is something else to do.
    """

    issues: Tensor

    def __init__(
        self,
        forecaster: Forecaster,
        settings: NetworkSettings,
        chosen: TrainerSettings,
        datamodule: StationDataModule,
        refit: Refit | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings, self.chosen, self.refit = settings, chosen, refit
        self.mixed = chosen.precision == "bf16-mixed"
        self.datamodule, self.plan = datamodule, datamodule.streams.plan
        self.first, self.steps = (refit.first, refit.steps) if refit else (0, settings.steps or 1)
        self.forecaster = forecaster.train()
        self.average = copy.deepcopy(forecaster).eval().requires_grad_(False)
        self.objective = objective(settings, datamodule.data.schema)
        self.sample = ValidationSample(datamodule.data.schema.targets)
        self.register_buffer("issues", torch.arange(self.plan.length)[:, None], persistent=False)
        self.is_due: Callable[[int], bool] = lambda step: True
        self.state: Tensor | None = None
        """This rank's streams' state, on (stream, turn, station, number)."""
        self.losses: list[Tensor] = []
        """Each step's, for whoever takes them."""
        self.scores: dict[str, float] = {}
        """The latest validation's."""
        self._gradients: Gradients | None = None
        self._statistics = forecaster.statistics()

    @property
    def rate(self) -> float:
        """The learning rate, which depends on the step alone."""
        done = min((self.global_step + 1 - self.first) / self.steps, 1)
        highest = self.settings.rate * (REFIT_RATE if self.refit else 1)
        return highest * min(done / WARM_SHARE, 0.51 + 0.49 * math.cos(math.pi * done))

    def configure_optimizers(self) -> FlatOptimizer:
        clip_norm = CLIP_NORM / len(self.forecaster.members) ** 0.5
        if self.chosen.gradient_clip_val is not None:
            clip_norm = self.chosen.gradient_clip_val or math.inf
        self.optimizer = FlatOptimizer(
            self.forecaster, self.average, self.settings, clip_norm, self.mixed
        )
        return self.optimizer

    def on_train_start(self) -> None:
        if self.refit and self.global_step == self.first:
            self.state = None
            for model in (self.forecaster, self.average):
                model.load_state_dict(self.refit.validated)
        if self.state is not None:
            self.state = self.state.to(self.device)
        self.optimizer.reclaim()
        self.optimizer.schedule(self.rate, 0)  # for callbacks, which look before the step
        watched = any(
            getattr(type(callback), hook) is not getattr(Callback, hook)
            for callback in self.trainer.callbacks  # type: ignore[attr-defined]
            for hook in ("on_before_backward", "on_after_backward")
        )
        steady = all(member.replayable for member in self.forecaster.members)
        self._gradients = Gradients(
            self.forecaster,
            self.objective,
            self.datamodule,
            self.optimizer,
            mixed=self.mixed,
            record=cuda_graph.can_record(self.device) and steady and not watched,
        )

    def training_step(self, dataloader_iter: Iterator[tuple[Batch, int, int]]) -> Tensor:
        averaging = self.settings.averaging * (REFIT_AVERAGING if self.refit else 1)
        for number, (batch, *_) in enumerate(dataloader_iter, 1):
            heartbeat()
            self._accumulate(batch)
            if number % self.chosen.accumulate_grad_batches:
                continue
            self.losses.append(self.optimizer.pool())
            share = 1 / (1 + averaging * (self.global_step - self.first))
            self.optimizer.schedule(self.rate, share)
            self.optimizers().step()  # type: ignore[union-attr]
            if self.is_due(self.global_step):
                break
        for name in self._statistics:
            self.average.get_buffer(name).copy_(self.forecaster.get_buffer(name))
        self.trainer.callback_metrics["train/loss"] = self.losses[-1]  # `log` takes a millisecond
        return self.losses[-1]

    def _accumulate(self, batch: Batch) -> None:
        assert self._gradients
        plan, position = self.plan, self.datamodule.position - 1
        if self.state is None:
            streams, stations = batch["identity"].shape
            shape = (streams, plan.turns, stations, self.forecaster.state_size)
            self.state = torch.zeros(shape, device=self.device)
        # A user's own dropout draws from torch's generator, which checkpoints do not hold.
        reseed = torch.cuda.manual_seed if self.on_gpu else torch.default_generator.manual_seed
        reseed(((plan.seed * 1_000_003 + position) * 4_099 + self.global_rank) % 2**63)
        visit, turn = divmod(position, plan.turns)
        own = {"state": self.state[:, turn], "spread_at": self.issues[(visit + turn) % plan.length]}
        self._gradients.add(batch | own, self.manual_backward)

    def on_validation_model_zero_grad(self) -> None:
        """The gradients are views that a recording writes to, and are zero already."""

    def on_validation_start(self) -> None:
        """Statistics, such as batch normalisation's, are the first rank's, as in checkpoints."""
        if ranks.count() > 1:
            for name in self._statistics:
                torch.distributed.broadcast(self.average.get_buffer(name), 0)

    def validation_step(self, batch: Batch, number: int) -> None:
        """Scores are pooled sums, not Lightning's means of means. They are logged with the last
        batch, since callbacks see the epoch's end before this module does."""
        heartbeat()
        # On a CPU it nearly halves the time. A GPU's is spent on launching kernels.
        with torch.autocast("cpu", torch.bfloat16, enabled=self.mixed):
            self.sample.add(self.average, self.objective, batch)
        if number + 1 == self.trainer.num_val_batches[0]:
            self.scores = self.sample.score()
            self.log_dict(self.scores, logger=False, batch_size=1)

    def stream_states(self) -> Tensor:
        """The state of all ranks' streams. All ranks must call it."""
        assert self.state is not None
        everyone = np.zeros((self.plan.streams, *self.state.shape[1:]), np.float32)
        everyone[self.plan.share(ranks.rank(), ranks.count())] = self.state.cpu().numpy()
        return torch.from_numpy(ranks.total(everyone))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[VERSION_KEY] = CHECKPOINT_VERSION
        checkpoint["hyper_parameters"] = {
            "model": self.settings.model_dump(mode="json"),
            "schema": self.datamodule.data.schema.to_json(),
        }
        if self.refit:
            checkpoint["refit"] = dict(vars(self.refit))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        mine = self.plan.share(ranks.rank(), ranks.count())
        self.state = checkpoint["stream_states"][mine.start : mine.stop]
        checkpoint.setdefault(
            type(self.datamodule).__name__, {"position": checkpoint["global_step"]}
        )

    def teardown(self, stage: str) -> None:
        heartbeat(more=False)
        if self._gradients:
            self._gradients = None
            self.optimizer.release()
