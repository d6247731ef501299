"""Running an exported graph on onnxruntime, without torch."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import ConfigDict

from datamodules.station_data import StationData
from wlstme.models import GRAPH_FILE, Job, ModelSettings
from wlstme.onnx_graph import OnnxGraph
from wlstme.stream_model import SeriesModel, StreamModel, WindowModel


class ExportedSettings(ModelSettings):
    """What forecasting needs of a network's settings. The others are kept for the record."""

    model_config = ConfigDict(extra="allow")

    quantiles: list[float]
    warm_up: int
    hide: float


class ExportedNetwork(StreamModel):
    """Any stream network, as its ONNX graph."""

    Settings = ExportedSettings
    thread_tile: ClassVar[int | None] = 32
    """Regional means cost its square, and shared halos its inverse."""

    def load_export(self, bundle: Path) -> None:
        self.graph = OnnxGraph(bundle / GRAPH_FILE)

    def run_window(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        return self.graph(batch)

    def fit(self, data: StationData, job: Job) -> None:
        raise NotImplementedError("an exported network only forecasts")

    def load(self, folder: Path) -> None:
        raise NotImplementedError("an exported network only forecasts")

    def save(self, folder: Path) -> None:
        raise NotImplementedError("an exported network only forecasts")


class ExportedWindows(WindowModel, ExportedNetwork):
    """Any window network, as its ONNX graph."""

    thread_tile = None


class ExportedSeries(SeriesModel, ExportedNetwork):
    """A pretrained network, as its ONNX graph."""


RUNTIMES = {kind.runtime: kind for kind in (ExportedNetwork, ExportedWindows, ExportedSeries)}
