"""The one contract that every model keeps, and the models by name."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from datamodules.config import FeatureSettings
from datamodules.errors import UserError, suggestion
from datamodules.graph import Tile
from datamodules.schema import Schema
from datamodules.splits import Periods
from datamodules.station_data import StationData

if TYPE_CHECKING:
    from wlstme.config import Experiment
    from wlstme.runs import Run

MODELS = {
    "wlstme": "wlstme.training.networks.Wlstme",
    "wlstme-paper": "wlstme.training.networks.WlstmePaper",
    "lstme": "wlstme.training.networks.Lstme",
    "lstm": "wlstme.training.networks.Lstm",
    "mlp": "wlstme.baselines.mlp.Mlp",
    "linear": "wlstme.baselines.linear.Linear",
    "svr": "wlstme.baselines.svr.Svr",
    "gbm": "wlstme.baselines.gbm.Gbm",
    "raw": "wlstme.baselines.raw.Raw",
    "persistence": "wlstme.baselines.naive.Persistence",
    "climatology": "wlstme.baselines.naive.Climatology",
}


class ModelSettings(FeatureSettings):
    """The `model` section of an experiment."""

    name: str
    """A model's name, or the class path of your own."""


@dataclass(frozen=True)
class Prediction:
    """Forecasts in the targets' own units."""

    point: np.ndarray
    """On (issue time, lead, station, target)."""
    quantiles: np.ndarray | None = None
    """With a last axis for the model's `quantiles`, in order."""
    probability: np.ndarray | None = None
    """From a classifier, like `point`: the chance of passing the model's `threshold`."""


@dataclass(frozen=True)
class Job:
    """What a model is told for fitting."""

    experiment: "Experiment"
    run: "Run"
    periods: Periods
    record: Callable[[int, dict[str, float]], None]
    """Takes a step and its figures, such as `train/loss` and `validation/loss`. It may raise to
    prune a trial."""
    final: bool = True
    """False when only validation scores are wanted, which a refit could not give."""


class Model(ABC):
    """A model fits, predicts a block, and saves and loads as arrays, JSON or text."""

    Settings: ClassVar[type[ModelSettings]] = ModelSettings

    def __init__(self, settings: Any, schema: Schema) -> None:
        self.settings, self.schema = settings, schema

    @classmethod
    def resolve(cls, experiment: "Experiment", data: StationData, periods: Periods) -> "Experiment":
        """Fill in the settings that depend on the data or the hardware, once for a run."""
        return experiment

    @property
    def quantiles(self) -> list[float]:
        """The levels of the quantiles that it predicts, if any."""
        return []

    @property
    def threshold(self) -> dict[str, float]:
        """For a classifier, the value of each target that `probability` is about."""
        return {}

    @property
    def history(self) -> int:
        """The steps up to an issue time that its forecast can depend on."""
        return self.schema.memory

    @property
    def refitted(self) -> bool:
        """Whether it has learned from the validation period too."""
        return False

    def validated(self) -> "Model":
        """The model before any refit on the validation period, to measure on that period."""
        return self

    @abstractmethod
    def fit(self, data: StationData, job: Job) -> None:
        """Learn from the training period; the validation period may stop or select."""

    @abstractmethod
    def predict(self, data: StationData, tile: Tile, start: int, stop: int) -> Prediction:
        """Finite forecasts for the tile's stations, issued at the steps from `start` up to `stop`."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what was learned into an existing folder, without pickle."""

    @abstractmethod
    def load(self, folder: Path) -> None:
        """Read what `save` wrote."""


def model_class(name: str) -> type[Model]:
    """The model of this name, or at this class path: a `Model` or a stream `Network`."""
    if "." not in (path := MODELS.get(name.lower(), name)):
        raise UserError(f"model: there is no model '{name}'. {suggestion(name, MODELS)}")
    if name.lower() not in MODELS and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module, _, attribute = path.rpartition(".")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(
            f"model: cannot import {path} ({error}). Run from the folder that holds its file."
        ) from None
    if isinstance(found, type) and issubclass(found, Model):
        return found
    return import_module("wlstme.training.networks").model_around(found, path)
