"""Fitting a network with Lightning."""

import copy
import signal
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from datamodules import anchors
from datamodules.common.allocator import keep_freed_memory
from datamodules.common.console import say
from datamodules.common.errors import UserError
from datamodules.loading.datamodule import Pass, StationDataModule
from datamodules.loading.indexed import IndexedStreams, SlottedStreams
from datamodules.loading.passes import Passes
from datamodules.loading.streams import StreamPlan, Streams
from datamodules.station_data import StationData
from datamodules.tables import ResidentTable
from wlstme.cluster import launch, ranks
from wlstme.cluster.pausing import Paused, PauseRequests
from wlstme.cluster.trainer_settings import portion, trainer_settings
from wlstme.models import Job
from wlstme.nn.forecaster import Forecaster
from wlstme.training.callbacks import STATE_KEY, StoppingState, ValidationCallback
from wlstme.training.checkpoints import Refit, averaged_weights, read_checkpoint
from wlstme.training.module import StreamModule
from wlstme.training.own_classes import callbacks_and_loggers
from wlstme.training.settings import NetworkSettings
from wlstme.training.trainer import NEVER, make_trainer, quiet_lightning
from wlstme.training.validation import sampled_passes
from wlstme.training.warm_start import start_warm

MAX_EPISODE_STEPS = 1_200
HELD_SHARE = 0.25
"""The most of a GPU's free memory that the data may take. Joining them briefly needs twice that."""


def stream_plan(settings: NetworkSettings, data: StationData, seed: int, noise: int) -> StreamPlan:
    """The streams of resolved settings. An episode is as long as the longest pass of a forecast."""
    assert settings.streams and settings.patch and settings.length and settings.warm_up
    can_hide = data.schema.features.neighbours >= 3 and data.schema.target_history
    return StreamPlan(
        seed=seed,
        streams=settings.streams,
        patch=settings.patch,
        length=settings.length,
        episode=-(-min(anchors.reach(settings.warm_up), MAX_EPISODE_STEPS) // settings.length),
        turns=settings.turns or 1,
        hide=settings.hide * can_hide,
        outage=settings.outage or 0.0,
        noise=noise,
    )


def fit(
    forecaster: Forecaster, settings: NetworkSettings, passes: Passes, data: StationData, job: Job
) -> dict[str, Any]:
    """Train and refit, or resume from `last.ckpt`, and return the best checkpoint."""
    requests = PauseRequests()
    requests.listen()
    try:
        best = _Fitting(forecaster, settings, passes, data, job, requests).run()
    except Paused as paused:
        if requests.received != signal.SIGINT:
            raise
        say(str(paused))
        raise KeyboardInterrupt from None
    except MisconfigurationException as error:
        raise UserError(f"trainer: {error}") from None
    finally:
        requests.close()
    if requests.received:  # it came when no step was left to pause at
        signal.raise_signal(requests.received)
    return best


@dataclass
class _Fitting:
    """The two stages of training, each with a `Trainer` of its own."""

    forecaster: Forecaster
    settings: NetworkSettings
    passes: Passes
    data: StationData
    job: Job
    requests: PauseRequests

    def __post_init__(self) -> None:
        assert self.settings.steps
        self.chosen = trainer_settings(self.job.trainer)
        self.device = launch.device(self.job.trainer)
        self.schedule = self.chosen.schedule(self.settings.steps, self.settings.checks)

    def run(self) -> dict[str, Any]:
        job, schedule = self.job, self.schedule
        best, last = (job.checkpoints / name for name in ("best.ckpt", "last.ckpt"))
        resumed = ranks.first(lambda: next((path for path in (last, best) if path.exists()), None))
        if resumed is None and job.warm_start:
            start_warm(self.forecaster, self.data.schema, job)
        step, ended, refit = ranks.first(lambda: self._reached(resumed))
        if resumed:
            say(f"Training had ended at step {step}." if ended else f"Resuming at step {step}")
        if not ended and not refit:
            self._train(max(schedule.end, step + 1), resumed)
            resumed = last
            step, ended, _ = ranks.first(lambda: self._reached(last))
        steps = round(self.settings.refit * schedule.planned) if job.final else 0
        if steps and ended and not refit:
            # A kill between a refit's two checkpoints leaves the best one refitted already.
            kept = ranks.first(lambda: read_checkpoint(best))
            refit = Refit.of(kept) or Refit(step, steps, averaged_weights(kept))
        if steps and refit:
            end = min(refit.first + refit.steps, schedule.limit or NEVER)
            if end > step:
                self._train(end, resumed, refit)
        kept = ranks.first(lambda: read_checkpoint(best))
        if steps and not Refit.of(kept):
            say(
                "The model is not refitted, as a limit or a callback in `trainer` ended training. "
                "Remove it to go on."
            )
        return kept

    def _reached(self, path: Path | None) -> tuple[int, bool, Refit | None]:
        """A checkpoint's step, whether its stage has ended, and the refit that it is in."""
        if path is None:
            return 0, False, None
        checkpoint = read_checkpoint(path, " Delete it to go on from an earlier step.")
        step = checkpoint["global_step"]
        if refit := Refit.of(checkpoint):
            return step, step == refit.first + refit.steps, refit
        stopping = StoppingState(**checkpoint["callbacks"][STATE_KEY])
        stalled = stopping.has_stalled(self.settings.patience, self.schedule)
        return step, (stalled or step >= self.schedule.end) and stopping.checked == step, None

    @cached_property
    def _own(self) -> tuple[list[Callback], list[Logger]]:
        """The user's callbacks and loggers, which serve both stages."""
        return callbacks_and_loggers(self.chosen)

    def _train(self, end: int, resumed: Path | None, refit: Refit | None = None) -> None:
        chosen, schedule, device = self.chosen, self.schedule, self.device
        forecaster = copy.deepcopy(self.forecaster)
        if device.type == "cpu":
            keep_freed_memory()
        elif chosen.sync_batchnorm and ranks.count() > 1:
            forecaster = torch.nn.SyncBatchNorm.convert_sync_batchnorm(forecaster)

        def epoch() -> int:
            step = module.global_step
            stop = end if refit else min(schedule.next_validation(step), end)
            return (stop - step) * chosen.accumulate_grad_batches

        streams, sample = self._streams(end, refit), [] if refit else self._sample()
        datamodule = StationDataModule(streams, epoch, self.passes, sample)
        module = StreamModule(forecaster, self.settings, chosen, datamodule, refit)
        callbacks, loggers = self._own
        watched = any(ranks.gather(bool(callbacks)))
        callbacks = [*callbacks, ValidationCallback(self.job, schedule, self.requests, watched)]
        of_planned = f" of the {schedule.planned} in model.steps" * (end < schedule.planned)
        hardware = f"on {ranks.count()} x {device.type}, in {chosen.precision}"
        say(
            f"Refitting on the training and validation periods, up to step {end}"
            if refit
            else f"Up to {end} steps{of_planned}, {hardware}"
        )
        with quiet_lightning(chosen):
            folder = self.job.checkpoints.with_name("lightning")
            trainer = make_trainer(chosen, device, end, callbacks, loggers, folder)
            try:
                trainer.fit(module, datamodule=datamodule, ckpt_path=resumed, weights_only=True)
            finally:  # Lightning skips these after an exception, such as a pruned trial's
                module.teardown("fit")
                datamodule.teardown("fit")

    def _streams(self, end: int, refit: Refit | None) -> Streams:
        """A GPU holds all data that fit with ease, unless they lie on disk and so few steps would
        read only a part of them. The batches are the same wherever the data lie."""
        data, periods, passes = self.data, self.job.periods, self.passes
        plan = stream_plan(self.settings, data, self.job.seed, self.forecaster.noise_size)
        if plan.streams < ranks.count():
            raise UserError(
                f"The run's {plan.streams} streams cannot keep {ranks.count()} ranks busy. "
                "Use fewer ranks, or start a new run with more model.streams."
            )
        learned = [periods.training, *[periods.validation] * bool(refit)]
        spans = [span for part in learned for span in data.issue_ranges(part)]
        if self.device.type != "cuda" or not passes.indexable:
            return passes.streams(data, spans, plan)
        indexed, mine = IndexedStreams(data, spans, plan), plan.share(ranks.rank(), ranks.count())
        batches = (end - (refit.first if refit else 0)) * self.chosen.accumulate_grad_batches
        read = batches * len(mine) * plan.length * indexed.size
        stored = len(data.graph.ids) * len(indexed.span)
        pays = isinstance(data.table, ResidentTable) or read > stored
        if pays and indexed.held_bytes() < HELD_SHARE * torch.cuda.mem_get_info(self.device)[0]:
            return indexed
        return SlottedStreams(data, spans, plan, mine)

    def _sample(self) -> list[Pass]:
        sample = sampled_passes(self.data, self.job.periods.validation, self.passes)
        limit = self.chosen.fast_dev_run or self.chosen.limit_val_batches
        return sample[: portion(limit, len(sample))]
