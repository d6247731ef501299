"""What a stream network is given, and what it must return.

Dimensions: *batch* is every station of every stream, stream by stream; *node* is those stations
with their halos; *time* is the steps of the window, and *issue* its last steps, which forecast.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn

from datamodules.features.windows import Layout

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The widths of a network's inputs and outputs."""

    layout: Layout
    stations: int
    """Stations with an identity of their own, numbered from 1."""
    neighbours: int
    edge: int
    static: int

    @property
    def history(self) -> int:
        """The width of `Inputs.history`."""
        return self.layout.channels + self.layout.measured + self.layout.calendar

    @property
    def future(self) -> int:
        """The width of `Inputs.future`."""
        return self.layout.weather + self.layout.profiles + self.layout.calendar

    @property
    def forecast(self) -> tuple[int, int]:
        """The last dimensions of a forecast: (target, lead)."""
        return self.layout.targets, self.layout.leads


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Scaled inputs. Only `nodes` holds NaN; other gaps are filled from neighbours, or with 0."""

    history: Tensor
    """(batch, time, channel): the layout's `series`, flags of filled values, the calendar."""
    regional: Tensor
    """(batch, time, channel): the mean `series` of the stations around, less the station's own."""
    future: Tensor
    """(batch, row, channel): the layout's `future`, then the calendar."""
    regional_future: Tensor
    """(batch, row, weather): the mean of the stations around."""
    future_gaps: Tensor
    """(batch, row, weather): 1 where a value was filled."""
    lead_index: Tensor
    """(issue, 1 + horizon): the row of `future` for each issue time and lead from 0."""
    last: Tensor
    """(batch, issue, target): the latest value of each target, on the scale of the result."""
    static: Tensor
    """(batch, attribute): latitude, longitude, then the static attributes."""
    identity: Tensor
    """(batch,): the station's number, or 0 if it is unknown."""
    nodes: Tensor
    """(node, time, channel): the layout's `series`, with NaN where missing or hidden."""
    edge_index: Tensor
    """(2, neighbour x batch): each edge's node and station; all first neighbours come first."""
    edges: Tensor
    """(batch, neighbour, attribute): real or padding, log distance, heading, the user's own."""
    noise: Tensor | None
    """(stream, time, number): uniform numbers that do not depend on the ranks. Training only."""
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def once(self, key: Hashable, derive: Callable[[], T]) -> T:
        """What `derive` makes of these inputs, without weights. Members share it."""
        if key not in self._derived:
            self._derived[key] = derive()
        return self._derived[key]


class Outputs(NamedTuple):
    """What a network returns."""

    forecast: Tensor
    """(batch, issue, target, lead), on the scale of `Inputs.last`."""
    summary: Tensor
    """(batch, issue, summary_size): what it knows, from which the quantiles are predicted."""
    state: Tensor
    """(batch, state_size), after the last time step."""
    auxiliary: Tensor | None = None
    """A scalar that training adds to the mean loss, such as a penalty."""


class Network(nn.Module):
    """Base of the stream networks. Subclasses are built as `Network(sizes, **options)`."""

    state_size: int
    """Numbers that each station carries from one batch to the next. They start at zero."""
    summary_size: int
    """The width of `Outputs.summary`."""
    noise_size: int = 0
    """Uniform random numbers wanted for each stream and time step."""
    replayable: bool = False
    """Whether a GPU may record one training step and replay it, which is several times as fast.
    `forward` must then never branch on a value, copy to the host or update a buffer, and must take
    its random numbers from `Inputs.noise`."""

    def forward(self, inputs: Inputs, state: Tensor) -> Outputs:
        """Advance the state over the window, and forecast at its issue times."""
        raise NotImplementedError
