"""The one contract that every model keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, Field

from datamodules.config import FeatureSettings, Fraction
from datamodules.graph import Tile
from datamodules.schema import Schema
from datamodules.splits import Period, Periods
from datamodules.station_data import StationData
from wlstme.evaluation import uncertainty

MODEL_FOLDER, GRAPH_FILE = "model", "model.onnx"
"""What a model may write into a bundle."""
Runtime = Literal["plain", "stream", "window", "series"]
Quantiles = Annotated[
    list[Fraction], Field(max_length=99), AfterValidator(lambda q: sorted(set(q)))
]
USUAL_QUANTILES = uncertainty.USUAL_QUANTILES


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

    seed: int
    periods: Periods
    record: Callable[[int, dict[str, float]], None]
    """Takes a step and its metrics, such as `train/loss` and `validation/loss`. It may raise to
    prune a trial."""
    checkpoints: Path
    """The folder for whatever lets a broken fit resume."""
    trainer: dict[str, Any] = field(default_factory=dict)
    """The experiment's `trainer` section."""
    warm_start: Path | None = None
    """A run or checkpoint whose weights to start from."""
    final: bool = True
    """False when only validation scores are wanted, which a refit could not give."""


class Model(ABC):
    """A model fits, predicts a block, and saves and loads as arrays, JSON or text.

    It also declares what else it can do, so that no caller needs to know its class.
    """

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    search_space: ClassVar[dict[str, Any]] = {}
    """What `tune` tries unless it is told."""
    distributed: ClassVar[bool] = False
    """Whether it computes with torch, on any number of ranks, and resumes from checkpoints."""
    runtime: ClassVar[Runtime] = "plain"
    """How a bundle runs it: by this class from what `export` wrote, or as the ONNX graph of a
    stream network, a window network or a network of single series."""
    thread_tile: ClassVar[int | None] = None
    """If several threads may predict at once, the stations that each should take."""
    saturates: ClassVar[bool] = False
    """Whether it cuts extreme inputs off, or cannot follow them."""
    stands_absence: ClassVar[bool] = False
    """Whether it forecasts with an input down, or at a site, without being trained for that."""
    whole_tiles: ClassVar[bool] = False
    """Whether a part of one of the graph's tiles costs as much as all of it."""

    def __init__(self, settings: Any, schema: Schema) -> None:
        self.settings, self.schema = settings, schema

    @classmethod
    def resolve(
        cls, settings: Any, trainer: dict[str, Any], data: StationData, periods: Periods
    ) -> tuple[ModelSettings, dict[str, Any]]:
        """Its settings and the trainer's, with those filled in that depend on the data or the
        hardware. This happens once for a run."""
        return settings, trainer

    @property
    def inputs(self) -> list[str]:
        """The variables that its forecast depends on."""
        return self.schema.inputs

    @property
    def loss(self) -> str:
        """What its point forecast minimises."""
        return getattr(self.settings, "loss", "mae")

    @property
    def warm_up(self) -> int | None:
        """If it carries a state, the least steps that the state has seen when it forecasts."""
        return None

    @property
    def members(self) -> int:
        """The forecasts that it averages, each of which costs as much."""
        return 1

    @property
    def forecast_seconds(self) -> float:
        """If it is slow, about the CPU-seconds for one station at one issue time. Such a model is
        neither calibrated nor explained."""
        return 0.0

    @property
    def why_no_sites(self) -> str | None:
        """Why it cannot forecast a place from the stations around it, or None if it can."""
        if self.schema.edges:
            return "its neighbours come from data.edges, which do not reach a site"
        if not self.schema.features.neighbours:
            return "it has no neighbours"
        if not (getattr(self.settings, "hide", 0) or self.stands_absence):
            return "it was not trained with stations hidden"
        return None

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

    def to(self, device: Any) -> None:  # noqa: B027
        """Compute on this torch device from now on, if it is `distributed`."""

    def explain(self, data: StationData, period: Period) -> dict[str, Any]:
        """What it can show of its own workings, for the report."""
        return {}

    def export(self, bundle: Path, example: StationData) -> None:
        """Write its files into a bundle's folder. `example` is made-up data that fit its schema."""
        (bundle / MODEL_FOLDER).mkdir()
        self.save(bundle / MODEL_FOLDER)

    def load_export(self, bundle: Path) -> None:
        """Read what `export` wrote."""
        self.load(bundle / MODEL_FOLDER)


class Untrained(Model):
    """A model that learns nothing, and so keeps nothing."""

    def fit(self, data: StationData, job: Job) -> None:
        pass

    def save(self, folder: Path) -> None:
        pass

    def load(self, folder: Path) -> None:
        pass
