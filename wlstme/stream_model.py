"""Predicting with a network, whether torch or onnxruntime runs it."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from datamodules import anchors
from datamodules.graph import Tile
from datamodules.loading.passes import Passes, as_batch
from datamodules.loading.series import SeriesPasses
from datamodules.loading.shuffled import Windows
from datamodules.series.parts import tile_windows
from datamodules.series.pool import reach
from datamodules.station_data import StationData
from wlstme.evaluation.events import limits
from wlstme.models import Model, Prediction, Runtime

__all__ = ["SeriesModel", "StreamModel", "WindowModel", "as_batch"]


class StreamModel(Model):
    """A model whose state restarts at fixed anchors. Its settings hold `warm_up` and `quantiles`."""

    runtime: ClassVar[Runtime] = "stream"
    saturates = True

    @property
    def warm_up(self) -> int | None:
        return self.settings.warm_up

    @property
    def passes(self) -> Passes:
        """How issue times are cut into batches."""
        return Passes(self.settings.warm_up)

    @property
    def quantiles(self) -> list[float]:
        return list(self.settings.quantiles)

    @property
    def history(self) -> int:
        schema = self.schema
        return max(schema.memory, schema.gap_steps) + anchors.reach(self.settings.warm_up)

    @abstractmethod
    def run_window(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        """One pass from zero state: forecasts on (station, issue time, output, target, lead).

        Output 0 is the point forecast, and the quantiles follow.
        """

    def predict(self, data: StationData, tile: Tile, start: int, stop: int) -> Prediction:
        outputs = self.outputs(data, tile, start, stop).transpose(0, 4, 1, 3, 2)
        return Prediction(outputs[..., 0], outputs[..., 1:] if self.quantiles else None)

    def outputs(self, data: StationData, tile: Tile, start: int, stop: int) -> np.ndarray:
        """Forecasts on (issue time, station, output, target, lead)."""
        passes, count = self.passes, len(tile.stations)
        return np.concatenate(
            [
                passes.by_time(self.run_window(passes.inputs(data, tile, piece)), count)
                for piece in passes.pieces(data, count, start, stop)
            ]
        )


class WindowModel(StreamModel):
    """A model that reads the last `window` steps of all the stations of training, whichever of
    them are asked for. Any other station takes its nearest one's place, in a pass of its own."""

    runtime = "window"
    whole_tiles = True

    @property
    def warm_up(self) -> None:
        return None

    @property
    def passes(self) -> Windows:
        return Windows(self.settings.window)

    @property
    def history(self) -> int:
        return self.schema.memory + self.settings.window

    @property
    def why_no_sites(self) -> str:
        return "it reads a fixed set of stations"

    def whole(self) -> Tile:
        """The stations of training."""
        stations = np.arange(len(self.schema.stations.ids))
        return Tile(stations, stations, {})

    def outputs(self, data: StationData, tile: Tile, start: int, stop: int) -> np.ndarray:
        asked, known = tile.stations, self.whole().stations
        is_new, parts = asked >= len(known), []
        if not is_new.all():
            parts.append(super().outputs(data, self.whole(), start, stop)[:, asked[~is_new]])
        for station in asked[is_new]:
            place = data.graph.distances(np.array([station]), known[None]).argmin()
            stations = np.where(known == place, station, known)
            parts.append(
                super().outputs(data, Tile(stations, stations, {}), start, stop)[:, [place]]
            )
        return np.concatenate(parts, axis=1)[:, np.argsort(np.argsort(is_new, kind="stable"))]


class SeriesModel(StreamModel):
    """A model that forecasts each series from a window of its own, with the same weights for all.
    Its `run_window` gives (series, lead, output)."""

    runtime = "series"
    saturates = False
    stands_absence = True

    @property
    def series_in_a_pass(self) -> int:
        """So many fit in a core's cache."""
        return 48

    @property
    def warm_up(self) -> None:
        return None

    @property
    def passes(self) -> SeriesPasses:
        return SeriesPasses(1)

    @property
    def history(self) -> int:
        return reach(self.schema.clock.duration) + self.schema.memory * bool(self.schema.repair)

    def outputs(self, data: StationData, tile: Tile, start: int, stop: int) -> np.ndarray:
        schema, times = self.schema, np.arange(start, stop)
        batches = tile_windows(data, tile.stations, times, self.series_in_a_pass)
        found = np.concatenate([self.run_window(batch) for batch in batches])
        found = found.reshape(len(times), -1, len(schema.targets), *found.shape[1:])
        low, high = np.array([limits(schema.bounds[name]) for name in schema.targets], "f4").T
        return np.moveaxis(found, 4, 2).clip(low[:, None], high[:, None])
