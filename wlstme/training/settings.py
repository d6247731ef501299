"""Settings of the stream networks. A model's `resolve` fills in the blank ones."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from datamodules.common.errors import suggestion
from datamodules.loading.passes import Passes
from wlstme.models import ModelSettings, Quantiles

LOSSES = ("mae", "mse", "huber", "nse")


def _known_loss(name: str) -> str:
    """A class path is only imported by training, so that opening a run runs none of its code."""
    if name not in LOSSES and "." not in name:
        raise ValueError(f"'{name}' is no loss and no class path. {suggestion(name, LOSSES)}")
    return name


Loss = Annotated[str, AfterValidator(_known_loss)]


class NetworkSettings(ModelSettings):
    """What all stream networks share. Blank settings are resolved from the data."""

    loss: Loss = "mae"
    """`mae`, `mse`, `huber`, `nse` (the squared error over each station's own variance), or the
    class path of a torch module, such as `torch.nn.SmoothL1Loss`."""
    loss_options: dict[str, Any] = Field({})
    """Keyword arguments of that class, or `delta` for `huber`."""
    peaks: float = Field(0.0, ge=0, le=100)
    """Favour peaks: an error counts this much more for each standard deviation that the observation
    lies above its station's mean. It raises the point forecast, not the quantiles."""
    quantiles: Quantiles = Field([])
    """Levels of the quantiles to predict."""
    members: int | None = Field(1, ge=1, le=32)
    """Networks trained side by side, whose forecasts are averaged."""
    optimiser: Literal["adamw", "rmsprop"] = "adamw"
    """Its rate rises briefly, then falls along a cosine until `steps`."""
    muon: bool | None = False
    """Orthogonalise the steps of the hidden layers' matrices, as Muon does. It learns in fewer
    steps, and overfits sooner."""
    rate: float = Field(3e-3, gt=0)
    """The highest learning rate."""
    weight_decay: float | None = Field(None, ge=0)
    """AdamW's weight decay. Default: from 0.05 for long records to 1 for short or small ones."""
    averaging: float = Field(0.1, ge=0, le=1)
    """Forecasts use a moving average of the weights over this share of the steps so far."""
    steps: int | None = Field(None, ge=1)
    """The length of training, unless it stops early."""
    checks: int = Field(16, ge=1)
    """Validations during training. The steps between two are an epoch."""
    patience: int = Field(6, ge=1)
    """Stop after this many validations without a new best."""
    refit: float = Field(0.0, ge=0, le=10)
    """Then go on from the best weights, on the training and validation periods together, for this
    share of `steps`."""
    streams: int | None = Field(None, ge=1, le=65_536)
    """Streams in a batch, over all ranks."""
    turns: int | None = Field(None, ge=1, le=64)
    """Sets of streams that take turns, so that batches in a row differ."""
    patch: int | None = Field(None, ge=1, le=4_096)
    """The most stations in a stream."""
    length: int | None = Field(None, ge=1, le=4_096)
    """Time steps of each stream in a batch, which gradients flow through."""
    warm_up: int | None = Field(None, ge=1, le=10_000)
    """The least history, in steps, that the state has seen when it forecasts."""
    hide: float = Field(0.0, ge=0, le=0.5)
    """The share of stations hidden in training, which teaches forecasts for unmonitored sites."""
    outage: float | None = Field(None, ge=0, le=0.5)
    """The share of training in which one input is withheld at all stations, which teaches
    forecasts while a feed is down."""

    @property
    def passes(self) -> Passes:
        """How its batches are cut, once the settings are resolved."""
        assert self.warm_up
        return Passes(self.warm_up)
