"""Short runs that settle, on the validation period, what no rule can."""

import hashlib
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from datamodules import geometry, splits
from datamodules.common.console import quietly, say
from datamodules.common.errors import UserError
from datamodules.common.files import read_versioned, write_json
from datamodules.config import DataConfig
from datamodules.features.windows import Layout
from datamodules.schema import fitting
from datamodules.splits import even_spans
from datamodules.station_data import StationData
from datamodules.store.source import Source
from wlstme.cluster import ranks
from wlstme.cluster.pausing import Paused
from wlstme.models import Job, Model, ModelSettings
from wlstme.networks.base.budget import LEAST_DECAY, LEAST_STEPS
from wlstme.registry import model_class
from wlstme.runs.config import Experiment

MOST_VALUES = 2_500_000
"""Stations times steps. Pilots of a larger network run on a region of it."""
SPANS, SPAN_STEPS = 24, 96
"""Of the validation period, on which pilots are compared. A short period has shorter spans."""
MARGIN, ERRORS = 0.03, 2
"""A change must gain this share, which another seed seldom does, and so many standard errors."""
SAFE = ("long_history",)
"""These only add inputs, and cost little where they are wrong. One standard error will do."""
RESCALING, MOST_SPANS = ("level", "logarithm"), 0.75
"""These trade high values against low, so a few episodes can carry their gain. They must also win
in this share of the spans."""
PILOT_SHARE, MOST_SHARE, MOST_MINUTES = 0.05, 0.125, 0.3
"""Of the budget, for each pilot, and how far that may grow to buy `LEAST_STEPS`. Beyond these
minutes, a pilot tells no more."""
CHECKS = 4
"""A short record is soon overfitted, so a pilot that sees it many times keeps its best weights."""
LIMITS = ("max_steps", "max_epochs", "max_time", "fast_dev_run", "limit_train_batches")
HARDWARE = ("accelerator", "devices", "num_nodes", "precision", "deterministic")
PILOTS_VERSION = 1


def piloted(
    experiment: Experiment, config: DataConfig, source: Source, file: Path | None = None
) -> ModelSettings:
    """The model's settings with the alternatives that did better. All ranks must call it.

    `file` keeps each finished pilot's losses, so that a later job does not run it again.
    """
    settings = experiment.model
    changes = settings.alternatives(config)
    hurried = any(experiment.trainer.get(key) not in (None, 0, -1) for key in LIMITS)
    # Their history would reach into a test period that lies before a part of training.
    leaks = config.target_history and (config.split.scheme == "blocked" or config.split.test_end)
    if not changes or hurried or leaks:
        return settings
    pilots = _Pilots(experiment, config, source, file)
    if pilots.share > max(MOST_SHARE, PILOT_SHARE):
        return settings
    best, runs, current = None, 0, pilots.first
    for change in changes:
        tried = settings.model_copy(update=change)
        try:
            data = pilots.data(tried)
        except UserError:  # as for neighbours without coordinates
            continue
        if pilots.variant(tried, data) == pilots.variant(settings, current):
            continue
        if best is None:
            say(f"Choosing settings in pilot runs, each of {pilots.share:.1%} of the budget")
            best, runs = pilots.errors(settings, current), 1
        errors, runs = pilots.errors(tried, data), runs + 1
        ((key, value),) = change.items()
        gain, taken = verdict(key, best, errors)
        say(
            f"Pilot with model.{key}={str(value).lower()}: validation loss {-gain:+.1%}, "
            + ("taken" if taken else "not taken")
        )
        if taken:
            settings, best, current = tried, errors, data
    return settings.model_copy(update={"piloted": round(runs * pilots.share, 2)})


def verdict(key: str, before: np.ndarray, after: np.ndarray) -> tuple[float, bool]:
    """The share of the spans' losses that a change of this setting gains, and whether to trust it."""
    total = before.sum() or 1
    gain = 1 - after.sum() / total
    doubt = np.std(before * (1 - gain) - after) * len(before) ** 0.5 / total
    steady = key not in RESCALING or np.mean(after <= before) >= MOST_SPANS
    errors = 1 if key in SAFE else ERRORS
    return gain, bool(gain > max(MARGIN, errors * doubt) and steady)


class _Pilots:
    """Fits variants of a model alike, each with one member and its share of the budget."""

    def __init__(
        self, experiment: Experiment, config: DataConfig, source: Source, file: Path | None
    ) -> None:
        from wlstme.training.own_classes import objective  # Lightning is slow to import

        self.kind, self.seed = model_class(experiment.model.name), experiment.seed
        self.config, self.source, self.file = config, source, file
        self.periods = splits.periods_of(config.split, source.clock)
        self.trainer = {key: v for key, v in experiment.trainer.items() if key in HARDWARE}
        self.first = self.data(experiment.model)
        whole = self._resolved(experiment.model, self.first)
        self.objective = objective(whole, self.first.schema)
        """In units that no alternative changes."""
        self.stations = pd.Index(source.stations)
        minutes = min(whole.budget * PILOT_SHARE, MOST_MINUTES)
        self.shape: dict[str, Any] = {"budget": minutes, "members": 1, "refit": 0, "quantiles": []}
        self.shape |= {
            "loss": whole.loss,
            "checks": CHECKS if whole.weight_decay > LEAST_DECAY else 1,
        }
        if (most := MOST_VALUES // (source.stop - source.start)) < len(source.stations):
            points = geometry.unit_vectors(source.attribute("lat"), source.attribute("lon"))
            regions = geometry.compact_groups(np.nan_to_num(points), max(most, 16))
            ids = [source.stations[n] for n in regions[len(regions) // 2]]
            self.source = fitting.open_source(config, ids)
            self.first = self.data(experiment.model)
        short = self._resolved(experiment.model.model_copy(update=self.shape), self.first)
        self.shape["budget"] *= max(LEAST_STEPS / short.steps, 1)
        self.share = self.shape["budget"] / whole.budget
        self.finished = ranks.first(self._read)

    def data(self, settings: Any) -> StationData:
        schema = fitting.fit_schema(self.config, settings, self.source)
        return StationData(schema, self.source, np.array(schema.stations.held_out))

    def variant(self, settings: Any, data: StationData) -> tuple:
        """All that an alternative can change."""
        schema, decay = data.schema, self._resolved(settings, data).weight_decay
        features = schema.features
        return Layout.of(schema), schema.scales, features.level, features.neighbours, decay

    def errors(self, settings: Any, data: StationData) -> np.ndarray:
        """The loss in each of the validation spans. It is the same on all ranks, so that they
        choose alike, and is kept for any hardware, so that `train` chooses as `prepare` did."""
        terms = [self.seed, settings.model_dump(mode="json"), data.schema.to_json()]
        terms.append(self.config.split.model_dump(mode="json"))
        key = hashlib.sha256(json.dumps(terms, sort_keys=True).encode()).hexdigest()[:16]
        if key not in self.finished:
            model = self._fitted(settings, data)
            ranges = data.issue_ranges(self.periods.validation)
            length = -(-sum(stop - start for start, stop in ranges) // SPANS)
            spans = even_spans(ranges, SPANS, min(length, SPAN_STEPS))
            own = np.zeros(len(spans))
            for number in range(ranks.rank(), len(spans), ranks.count()):
                own[number] = self._loss(model, data, *spans[number])
            self.finished[key] = ranks.total(own).tolist()
            if self.file and ranks.rank() == 0:
                write_json(self.file, {"version": PILOTS_VERSION, "losses": self.finished})
        return np.array(self.finished[key])

    def _read(self) -> dict[str, list[float]]:
        with suppress(UserError):  # none has finished yet
            if self.file:
                return read_versioned(self.file, PILOTS_VERSION).get("losses", {})
        return {}

    def _fitted(self, settings: Any, data: StationData) -> Model:
        model = self.kind(self._resolved(settings.model_copy(update=self.shape), data), data.schema)
        with tempfile.TemporaryDirectory() as folder, quietly():
            where = Path(folder, "checkpoints")
            job = Job(self.seed, self.periods, lambda *_: None, where, self.trainer, final=False)
            try:
                model.fit(data, job)
            except Paused:
                raise Paused("Paused in a pilot run. The same command resumes.") from None
        return model

    def _resolved(self, settings: Any, data: StationData) -> Any:
        settings, self.trainer = self.kind.resolve(settings, self.trainer, data, self.periods)
        return settings

    def _loss(self, model: Model, data: StationData, start: int, stop: int) -> float:
        import torch

        total, numbers = 0.0, self.stations.get_indexer(data.graph.ids)
        for tile in data.tiles:
            point = model.predict(data, tile, start, stop).point.transpose(2, 0, 3, 1)
            observed = data.targets(tile.stations, start, stop)
            counted = ~np.isnan(observed) & ~data.graph.hidden[tile.stations, None, None, None]
            arrays = point, np.nan_to_num(observed), counted.astype("f4"), numbers[tile.stations]
            total += float(self.objective.errors(*map(torch.tensor, arrays)))
        return total
