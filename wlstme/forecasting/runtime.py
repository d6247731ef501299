"""Running an exported graph on onnxruntime, without torch."""

import os
from pathlib import Path

import numpy as np
from pydantic import ConfigDict

from datamodules.station_data import StationData
from wlstme.models import Job, ModelSettings
from wlstme.stream_model import StreamModel

GRAPH_FILE = "model.onnx"


class OnnxGraph:
    """An ONNX file as a function from named arrays to its one output."""

    def __init__(self, path: Path) -> None:
        # Official builds report their use to Microsoft unless this is set before the import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # tiles run side by side instead
        options.enable_mem_pattern = False  # every tile has its own shapes
        options.log_severity_level = 4  # errors still come as exceptions
        self.session = onnxruntime.InferenceSession(
            path.read_bytes(), options, ["CPUExecutionProvider"]
        )
        self.inputs = [given.name for given in self.session.get_inputs()]

    def __call__(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        return self.session.run(None, {name: batch[name] for name in self.inputs})[0]


class ExportedSettings(ModelSettings):
    """What forecasting needs of a network's settings. The others are kept for the record."""

    model_config = ConfigDict(extra="allow")

    quantiles: list[float]
    warm_up: int
    hide: float


class ExportedNetwork(StreamModel):
    """Any stream network, as its ONNX graph."""

    Settings = ExportedSettings

    def load(self, folder: Path) -> None:
        self.graph = OnnxGraph(folder / GRAPH_FILE)

    def run_window(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        return self.graph(batch)

    def fit(self, data: StationData, job: Job) -> None:
        raise NotImplementedError("an exported network only forecasts")

    def save(self, folder: Path) -> None:
        raise NotImplementedError("an exported network only forecasts")
