"""The stream networks as models: how each is built, fitted, run and stored."""

import copy
import inspect
import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch

from datamodules.errors import UserError
from datamodules.graph import EDGE_GEOMETRY, static_width
from datamodules.schema import Schema
from datamodules.splits import Periods
from datamodules.station_data import StationData
from datamodules.windows import Layout
from wlstme.baselines.arrays import read_arrays, write_arrays
from wlstme.cluster import launch
from wlstme.config import Experiment
from wlstme.models import Job
from wlstme.nn.forecaster import Forecaster, Units
from wlstme.nn.network import Network, Sizes
from wlstme.stream_model import StreamModel
from wlstme.training import network_settings as known
from wlstme.training.checkpoints import Refit, averaged_weights, read_checkpoint

if TYPE_CHECKING:
    from wlstme.training.network_settings import NetworkSettings

WEIGHTS, EARLIER = "weights.npz", "before-refit.npz"


class NetworkModel(StreamModel):
    """A `Forecaster` around one kind of network."""

    Settings: ClassVar[type[known.NetworkSettings]] = known.NetworkSettings
    settings: Any

    def __init__(self, settings: "NetworkSettings", schema: Schema) -> None:
        super().__init__(settings, schema)
        self.forecaster = self.build(seed=0)
        self.before_refit: dict[str, torch.Tensor] | None = None

    def network(self, sizes: Sizes) -> Network:
        """A fresh member."""
        raise NotImplementedError

    def build(self, seed: int) -> Forecaster:
        """An untrained forecaster. The caller's random state is left as it was."""
        schema, settings = self.schema, self.settings
        median_is_point = settings.loss == "mae"
        sizes = Sizes(
            layout=Layout.of(schema),
            stations=len(schema.stations.ids),
            neighbours=schema.features.neighbours,
            edge=EDGE_GEOMETRY + (len(schema.edges.attributes) if schema.edges else 0),
            static=static_width(schema),
        )
        units = Units(
            [schema.scales[n] for n in schema.targets], [schema.bounds[n] for n in schema.targets]
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            members = [self.network(sizes) for _ in range(settings.members or 1)]
            return Forecaster(members, sizes, units, settings.quantiles, median_is_point).eval()

    @classmethod
    def resolve(cls, experiment: Experiment, data: StationData, periods: Periods) -> Experiment:
        from wlstme.training.fitting import resolve

        return resolve(experiment, data, periods)

    def fit(self, data: StationData, job: Job) -> None:
        from wlstme.training.fitting import fit

        self.restore(fit(self.build(job.experiment.seed), self.settings, data, job))
        self.forecaster.requires_grad_(False).to(launch.device(job.experiment.trainer))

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
            self.forecaster.load_state_dict(_read_weights(folder / WEIGHTS))
            if (folder / EARLIER).exists():
                self.before_refit = _read_weights(folder / EARLIER)
        except (RuntimeError, UserError):
            raise UserError(
                f"The weights in {folder} are damaged, or the run's model settings were edited. "
                "Restore them, or delete that folder and run `wlstme train` again."
            ) from None


def _read_weights(path: Path) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in read_arrays(path).items()}


class Wlstme(NetworkModel):
    """Our best version."""

    Settings = known.WlstmeSettings

    def network(self, sizes: Sizes) -> Network:
        from wlstme.nn.wlstme import WlstmeNetwork

        chosen = self.settings
        return WlstmeNetwork(
            sizes,
            chosen.hidden,
            chosen.fusion,
            chosen.heads,
            chosen.decoder,
            chosen.dropout,
            chosen.wind,
        )


class WlstmePaper(NetworkModel):
    """The paper's version."""

    Settings: ClassVar[type[known.PaperSettings]] = known.PaperSettings
    weighting: ClassVar[Any] = "mlp"

    def network(self, sizes: Sizes) -> Network:
        from wlstme.nn.paper import PaperNetwork

        return PaperNetwork(sizes, self.settings.hidden, self.weighting)


class Lstme(WlstmePaper):
    """The paper's version with fixed distance weights."""

    weighting = "distance"


class Lstm(WlstmePaper):
    """The paper's version without neighbours."""

    Settings = known.LstmSettings


def model_around(network: Any, path: str) -> type[NetworkModel]:
    """The model for a user's own `Network` class."""
    if not (isinstance(network, type) and issubclass(network, Network)):
        raise UserError(
            f"model: {path} must be a subclass of wlstme.nn.network.Network or wlstme.models.Model."
        )

    class Own(NetworkModel):
        Settings = known.OwnSettings

        def network(self, sizes: Sizes) -> Network:
            try:
                inspect.signature(network).bind(sizes, **self.settings.options)
            except TypeError as error:
                raise UserError(f"model.options do not suit {path}: {error}.") from None
            return network(sizes, **self.settings.options)

    return Own


def load_checkpoint(path: str | os.PathLike[str]) -> NetworkModel:
    """The model in a checkpoint, on the CPU, with its averaged weights."""
    from wlstme.models import model_class

    checkpoint = read_checkpoint(path)
    described = checkpoint["hyper_parameters"]
    kind = model_class(described["model"]["name"])
    model = kind(
        kind.Settings.parse(described["model"], "model"), Schema.from_json(described["schema"])
    )
    assert isinstance(model, NetworkModel)
    model.restore(checkpoint)
    return model
