"""Settings of the stream networks. `sizing` fills in the blank ones."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from datamodules.config import Fraction
from wlstme.models import ModelSettings

Quantiles = Annotated[
    list[Fraction], Field(max_length=99), AfterValidator(lambda q: sorted(set(q)))
]


class NetworkSettings(ModelSettings):
    """What all stream networks share. Blank settings are resolved from the data."""

    loss: Literal["mae", "mse", "nse"] = "mae"
    """`nse` is the squared error divided by each station's own variance."""
    quantiles: Quantiles = Field([])
    """Levels of the quantiles to predict."""
    members: int | None = Field(1, ge=1, le=32)
    """Networks trained side by side, whose forecasts are averaged."""
    optimiser: Literal["adamw", "rmsprop"] = "adamw"
    """Its rate rises briefly, then falls along a cosine until `steps`."""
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
    patch: int | None = Field(None, ge=1, le=1_024)
    """The most stations in a stream."""
    length: int | None = Field(None, ge=1, le=4_096)
    """Time steps of each stream in a batch, which gradients flow through."""
    warm_up: int | None = Field(None, ge=1, le=10_000)
    """The least history, in steps, that the state has seen when it forecasts."""
    hide: float = Field(0.0, ge=0, le=0.5)
    """The share of stations hidden in training, which teaches forecasts for unmonitored sites."""


class WlstmeSettings(NetworkSettings):
    """`wlstme`, our best version."""

    quantiles: Quantiles = Field([0.05, 0.25, 0.5, 0.75, 0.95])
    """Levels of the quantiles to predict."""
    members: int | None = Field(None, ge=1, le=32)
    """Networks whose forecasts are averaged. Default: up to 5, as fit in a few CPU-minutes."""
    rate: float = Field(7e-3, gt=0)
    """The highest learning rate."""
    refit: float = Field(0.25, ge=0, le=10)
    """After validation, go on from the best weights, on the training and validation periods
    together, for this share of `steps`."""
    hide: float = Field(0.05, ge=0, le=0.5)
    """The share of stations hidden in training, which teaches forecasts for unmonitored sites."""
    hidden: int = Field(64, ge=1, le=4_096)
    """The width of the LSTM."""
    fusion: int | None = Field(None, ge=1, le=8_192)
    """The width of the fusion MLP. Default: twice `hidden`, or `hidden` on large data."""
    heads: int | None = Field(None, ge=1, le=32)
    """Separate weightings of the neighbours. Default: 4, or 2 on large data."""
    decoder: int = Field(48, ge=1, le=1_024)
    """The width of the LSTM that reads `future` inputs, a few leads at a time."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """Dropout before and after the LSTM. Default: from 0.1 for long records to 0.3 for short."""
    wind: bool = True
    """Let the wind along each edge steer the weights, and forecast wind move the pattern."""


class PaperSettings(NetworkSettings):
    """`wlstme-paper` and `lstme`. The paper gives neither its K nor its widths."""

    neighbours: int = Field(8, ge=0, le=64)
    """The paper's K."""
    nearest: int = Field(64, ge=1)
    """All neighbours are the nearest ones."""
    coverage: float = Field(0.9, ge=0, le=1)
    """The paper drops neighbours that miss over 10%."""
    level: bool = False
    """The paper uses plain z-scores."""
    logarithm: bool = False
    """The paper uses plain z-scores."""
    loss: Literal["mae", "mse", "nse"] = "mse"
    """The paper does not name its loss."""
    optimiser: Literal["adamw", "rmsprop"] = "rmsprop"
    """As in the paper."""
    averaging: float = Field(0.0, ge=0, le=1)
    """The paper does not average weights."""
    hidden: int = Field(64, ge=1, le=4_096)
    """The width of the LSTM and of the fusion MLP."""


class LstmSettings(PaperSettings):
    """`lstm`: the paper's network without neighbours."""

    neighbours: Literal[0] = 0
    """None."""


class OwnSettings(NetworkSettings):
    """A network of your own."""

    options: dict[str, Any] = Field({})
    """Keyword arguments of its constructor."""
