"""`wlstme`: our best network."""

from typing import Any, ClassVar, Self

from pydantic import Field

from datamodules.config import MAX_LINKS, DataConfig
from wlstme.networks.base.budget import LEAST_DECAY
from wlstme.networks.base.model import NetworkModel
from wlstme.nn.network import Network, Sizes
from wlstme.training.settings import Loss, NetworkSettings, Quantiles

NEIGHBOURS = 12


class WlstmeSettings(NetworkSettings):
    """`wlstme`, our best version."""

    budget: float | None = Field(None, gt=0, le=1e6)
    """The nominal CPU-minutes that training may use, pilots and refit included. The width, batch,
    steps and members follow from it. Default: it grows with the data, and with each GPU."""
    piloted: float = Field(0.0, ge=0, lt=1)
    """The share of the budget that pilot runs have used. They set it."""
    loss: Loss | None = None  # type: ignore[assignment]
    """As for any network. Default: `mae`, or `mse` for a target that is mostly zero, such as rain,
    as only that keeps its total."""
    neighbours: int | None = Field(None, ge=0, le=MAX_LINKS)  # type: ignore[assignment]
    """Neighbours of each station. Default: 12; without the targets' history, a pilot decides."""
    level: bool | None = None  # type: ignore[assignment]
    """Take targets and skewed past inputs relative to their trailing mean. Default: a pilot decides."""
    logarithm: bool | None = None  # type: ignore[assignment]
    """Take skewed variables, and targets whose stations differ in size, on a logarithmic scale.
    Default: a pilot decides."""
    long_history: bool | None = None
    """Read the same hour of earlier days and weeks or, without the targets' history, the inputs'
    means over up to a year. Default: a pilot decides."""
    modulate: bool | None = None
    """Let each station's embedding and attributes scale its inputs. Default: without the targets'
    history, where nothing else tells how a station responds, and for a long daily record."""
    frequencies: int | None = Field(None, ge=0, le=64)
    """Also read each input as sines and cosines at this many learned frequencies, which sharpens
    thresholds. Default: 4 without the targets' history, unless the record is short; else 0."""
    quantiles: Quantiles = Field([0.05, 0.25, 0.5, 0.75, 0.95])
    """Levels of the quantiles to predict."""
    members: int | None = Field(None, ge=1, le=32)
    """Networks whose forecasts are averaged. Default: up to 8, as fit in the budget."""
    rate: float | None = Field(None, gt=0)  # type: ignore[assignment]
    """The highest learning rate. Default: 0.007, or less for a wide network or a short record."""
    muon: bool | None = None
    """As for any network. Default: unless a short record calls for more weight decay."""
    refit: float = Field(0.25, ge=0, le=10)
    """After validation, go on from the best weights, on the training and validation periods
    together, for this share of `steps`."""
    hide: float = Field(0.05, ge=0, le=0.5)
    """The share of stations hidden in training, which teaches forecasts for unmonitored sites."""
    hidden: int | None = Field(None, ge=1, le=4_096)
    """The width of the LSTM. Default: 64, or more if the data are large and the budget allows."""
    layers: int | None = Field(None, ge=1, le=8)
    """The LSTM's layers. Default: 1."""
    fusion: int | None = Field(None, ge=1, le=8_192)
    """The width of the fusion MLP. Default: twice `hidden`, or `hidden` on large data."""
    heads: int | None = Field(None, ge=1, le=32)
    """Separate weightings of the neighbours. Default: 4, or 2 on large data."""
    decoder: int = Field(48, ge=1, le=1_024)
    """The width of the LSTM that reads `future` inputs, a few leads at a time."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """Dropout before and after the LSTM. Default: from 0.1 for long records to 0.3 for short."""
    regression: bool | None = None
    """Correct a ridge regression of the target on the `future` inputs. Default: for a short record
    of a target that is not skewed, such as a temperature."""
    wind: bool = True
    """Let the wind along each edge steer the weights, and forecast wind move the pattern."""

    former_defaults: ClassVar = {
        "loss": "mae",
        "neighbours": 12,
        "level": True,
        "logarithm": True,
        "rate": 7e-3,
        "hidden": 64,
    }

    def for_data(self, config: DataConfig) -> Self:
        """Without a target's history, a network must add up its inputs, in their own units."""
        history = config.target_history
        usual: dict[str, Any] = {
            "level": history,
            "logarithm": history,
            "nudge": True,
            "long_history": not history,
        }
        usual |= {"neighbours": NEIGHBOURS if history or config.edges else 0}
        return self.model_copy(update={k: v for k, v in usual.items() if getattr(self, k) is None})

    def alternatives(self, config: DataConfig) -> list[dict[str, Any]]:
        if self.steps:
            return []
        tried: dict[str, Any] = {"weight_decay": LEAST_DECAY}
        if config.target_history:
            tried = {"long_history": True, **tried, "logarithm": False, "level": False}
        else:
            tried |= {"neighbours": NEIGHBOURS, "logarithm": True}
        return [{key: value} for key, value in tried.items() if getattr(self, key) is None]


class Wlstme(NetworkModel):
    """Neighbour weighting, a stateful LSTM, and fusion with what is known ahead."""

    Settings = WlstmeSettings
    search_space: ClassVar = NetworkModel.search_space | {
        "model.dropout": {"low": 0.0, "high": 0.4}
    }
    decodes = True

    def network(self, sizes: Sizes) -> Network:
        from wlstme.nn.wlstme import WlstmeNetwork  # PyG is slow to import

        settings = self.settings
        layers = settings.model_dump(
            include={"hidden", "fusion", "heads", "decoder", "dropout", "wind"}
        )
        return WlstmeNetwork(
            sizes,
            **layers,
            modulate=bool(settings.modulate),
            frequencies=settings.frequencies or 0,
            outages=bool(settings.outage),
            layers=settings.layers or 2,  # runs from before this setting have none
            slopes=self.schema.scaled_slopes if settings.regression else None,
        )
