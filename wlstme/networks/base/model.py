"""A network as a model: how it is built, fitted, run and stored."""

import copy
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import xarray as xr
from torch.nn.parameter import is_lazy

from datamodules.anchors import Piece
from datamodules.common.arrays import read_arrays, write_arrays
from datamodules.common.errors import UserError
from datamodules.features.windows import Layout
from datamodules.graph import EDGE_GEOMETRY, static_width
from datamodules.schema import Schema
from datamodules.splits import Period, Periods
from datamodules.station_data import StationData
from datamodules.store.source import Source
from datamodules.tables import LiveTable
from wlstme.cluster import launch, ranks
from wlstme.models import GRAPH_FILE, Job
from wlstme.networks.base.defaults import with_defaults
from wlstme.networks.base.tracing import Arrays, Axes, example_window, write_graph
from wlstme.nn.forecaster import Forecaster, InverseScaler
from wlstme.nn.network import Network, Sizes
from wlstme.stream_model import StreamModel
from wlstme.training.checkpoints import Refit, averaged_weights
from wlstme.training.precision import has_bfloat16
from wlstme.training.settings import NetworkSettings

WEIGHTS, EARLIER = "weights.npz", "before-refit.npz"


class NetworkModel(StreamModel):
    """A `Forecaster` around one kind of network."""

    Settings: ClassVar[type[NetworkSettings]] = NetworkSettings
    search_space: ClassVar = {
        "model.rate": {"low": 5e-4, "high": 1e-2, "log": True},
        "model.hidden": [32, 64, 128],
    }
    distributed = True
    decodes: ClassVar[bool] = False
    """Whether it walks through the leads when there are `future` inputs, which costs more."""
    forecaster_class: ClassVar[type[Forecaster]] = Forecaster
    settings: Any

    def __init__(self, settings: NetworkSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        self.forecaster = self.build(seed=0)
        self.before_refit: dict[str, torch.Tensor] | None = None

    def network(self, sizes: Sizes) -> Network:
        """A fresh member."""
        raise NotImplementedError

    def sizes(self) -> Sizes:
        """What its networks are built for."""
        schema = self.schema
        return Sizes(
            layout=Layout.of(schema),
            stations=len(schema.stations.ids),
            neighbours=schema.features.neighbours,
            edge=EDGE_GEOMETRY + (len(schema.edges.attributes) if schema.edges else 0),
            static=static_width(schema),
        )

    def build(self, seed: int) -> Forecaster:
        """An untrained forecaster. The caller's random state is left as it was."""
        schema, settings = self.schema, self.settings
        median_is_point = settings.loss == "mae"
        sizes = self.sizes()
        units = InverseScaler(
            [schema.scales[n] for n in schema.targets], [schema.bounds[n] for n in schema.targets]
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            members = [self.network(sizes) for _ in range(settings.members or 1)]
            parts = members, sizes, units, settings.quantiles, median_is_point
            forecaster = self.forecaster_class(*parts).eval()
            if any(map(is_lazy, forecaster.parameters())):  # a first call gives them their sizes
                data = blank_data(schema)
                tile = data.graph.tile(data.graph.groups[0])
                batch = self.passes.inputs(data, tile, Piece(0, 0, 1))
                with torch.no_grad():
                    forecaster({name: torch.tensor(array) for name, array in batch.items()})
        return forecaster

    @classmethod
    def resolve(
        cls, settings: Any, trainer: dict[str, Any], data: StationData, periods: Periods
    ) -> tuple[NetworkSettings, dict[str, Any]]:
        for name, period in [("training", periods.training), ("validation", periods.validation)]:
            if not data.issue_ranges(period):
                raise UserError(
                    f"data.split: the {name} period ({period.describe(data.schema.clock)}) has no "
                    "time with both recent inputs and an observed target. Move the split."
                )
        gpu = launch.device(trainer).type == "cuda"
        mixed = all(ranks.gather(has_bfloat16(gpu)))
        precision = trainer.get("precision") or ("bf16-mixed" if mixed else "32-true")
        return cls.defaults(settings, data, periods, gpu), trainer | {"precision": precision}

    @classmethod
    def defaults(cls, settings: Any, data: StationData, periods: Periods, gpu: bool) -> Any:
        """The settings, with the blank ones filled in."""
        issue_times = sum(stop - start for start, stop in data.issue_ranges(periods.training))
        return with_defaults(
            settings, data, issue_times, gpu * ranks.count(), ranks.count(), cls.decodes
        )

    @property
    def members(self) -> int:
        return len(self.forecaster.members)

    def to(self, device: torch.device) -> None:
        self.forecaster.to(device)

    def explain(self, data: StationData, period: Period) -> dict[str, Any]:
        from wlstme.networks.base.neighbour_weights import neighbour_weights

        return neighbour_weights(self.forecaster, data, period)

    def example(self, data: StationData) -> tuple[Arrays, Axes]:
        """A batch to trace, and those of its axes that may change."""
        return example_window(data)

    def export(self, bundle: Path, example: StationData) -> None:
        write_graph(self.forecaster, *self.example(example), bundle / GRAPH_FILE)

    def fit(self, data: StationData, job: Job) -> None:
        from wlstme.training.fitting import fit

        self.restore(fit(self.build(job.seed), self.settings, self.passes, data, job))
        self.forecaster.requires_grad_(False).to(launch.device(job.trainer))

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Take a checkpoint's averaged weights."""
        self.forecaster.load_state_dict(averaged_weights(checkpoint))
        refit = Refit.of(checkpoint)
        self.before_refit = refit.validated if refit else None

    @property
    def refitted(self) -> bool:
        return self.before_refit is not None

    def validated(self) -> "NetworkModel":
        if self.before_refit is None:
            return self
        earlier = copy.copy(self)
        earlier.before_refit = None
        earlier.forecaster = self.build(seed=0).to(self.forecaster.device)
        earlier.forecaster.load_state_dict(self.before_refit)
        return earlier

    @torch.inference_mode()
    def run_window(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        device = self.forecaster.device
        tensors = {name: torch.as_tensor(array, device=device) for name, array in batch.items()}
        # cuDNN's default of TF32 would round a GPU's forecasts away from a CPU's and a bundle's.
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        with exact if device.type == "cuda" else nullcontext():
            return self.forecaster(tensors).cpu().numpy()

    def save(self, folder: Path) -> None:
        for file, weights in [
            (WEIGHTS, self.forecaster.state_dict()),
            (EARLIER, self.before_refit),
        ]:
            if weights:
                write_arrays(folder / file, {name: w.cpu().numpy() for name, w in weights.items()})

    def load(self, folder: Path) -> None:
        try:
            self.forecaster.load_state_dict(read_weights(folder / WEIGHTS))
            if (folder / EARLIER).exists():
                self.before_refit = read_weights(folder / EARLIER)
        except (RuntimeError, UserError):
            raise UserError(
                f"The weights in {folder} are damaged, or the run's model settings were edited. "
                "Restore them, or delete that folder and run `wlstme train` again."
            ) from None


def blank_data(schema: Schema) -> StationData:
    """The stations of training, without a value."""
    ids, times = schema.stations.ids, schema.clock.times(np.arange(2))
    blank = ("time", "station"), np.full((2, len(ids)), np.nan, np.float32)
    coords = {"station": np.array(ids, object), "time": times}
    dataset = xr.Dataset(dict.fromkeys(schema.variables, blank), coords)
    return StationData(schema, Source(dataset, ids), None, LiveTable)


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """The tensors that `save` wrote."""
    return {name: torch.tensor(array) for name, array in read_arrays(path).items()}
