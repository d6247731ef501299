"""A whole forecaster: windows in, forecasts in the targets' own units out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from datamodules.schema.scaling import FLOOR, Scale
from wlstme.nn.network import Network, Sizes
from wlstme.nn.outage import Outage
from wlstme.nn.preparation import prepare
from wlstme.nn.quantiles import QuantileHead

MOST_FOLDS = 10.0
"""A forecast is at most e to this power times its level, which keeps it finite."""


class Scaled(NamedTuple):
    """Forecasts before they are turned into units."""

    point: Tensor
    """(member, batch, issue, target, lead)"""
    quantiles: Tensor
    """(member, batch, issue, quantile, target, lead), in order."""
    level: Tensor
    """(batch, issue, target, 1)"""
    auxiliary: Tensor | None = None
    """The members' mean of `Outputs.auxiliary`."""


class InverseScaler(nn.Module):
    """Turns scaled forecasts into the targets' units and back: `Scale.apply` on the device."""

    mean: Tensor
    spread: Tensor
    skewed: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, scales: Sequence[Scale], bounds: Sequence[Sequence[float | None]]) -> None:
        super().__init__()
        self.kinds = {scale.skewed for scale in scales}
        columns = {
            "mean": [scale.mean for scale in scales],
            "spread": [scale.spread or 1e-6 for scale in scales],
            "skewed": [scale.skewed for scale in scales],
            "lowest": [-torch.inf if low is None else low for low, _ in bounds],
            "highest": [torch.inf if high is None else high for _, high in bounds],
        }
        for name, values in columns.items():
            self.register_buffer(name, torch.tensor(values)[:, None], persistent=False)

    def forward(self, scaled: Tensor, level: Tensor) -> Tensor:
        """Values in units, on (..., target, lead)."""
        offset, centre = scaled * self.spread, level * self.spread
        if True not in self.kinds:
            return offset + (self.mean + centre)
        usual = self.mean * centre.clamp(max=30).exp()
        # The gradient of `clamp` takes several times as long.
        ratio = nn.functional.hardtanh(offset, -torch.inf, MOST_FOLDS).exp()
        values = torch.addcmul(-FLOOR * usual, ratio, (1 + FLOOR) * usual)
        if False not in self.kinds:
            return values
        return torch.where(self.skewed, values, offset + (self.mean + centre))

    def scaled(self, values: Tensor, level: Tensor) -> Tensor:
        """The inverse of `forward`."""
        centre = level * self.spread
        ratio = values.clamp(min=0) / (self.mean * centre.exp())
        logarithm = ((ratio + FLOOR) / (1 + FLOOR)).log()
        return torch.where(self.skewed, logarithm, values - self.mean - centre) / self.spread

    def bounded(self, values: Tensor) -> Tensor:
        """Values within the targets' bounds."""
        return torch.minimum(torch.maximum(values, self.lowest), self.highest)


class Forecaster(nn.Module):
    """Prepares the inputs, runs each member network, and averages their forecasts."""

    def __init__(
        self,
        members: Sequence[Network],
        sizes: Sizes,
        units: InverseScaler,
        quantiles: Sequence[float],
        median_is_point: bool,
    ) -> None:
        super().__init__()
        self.members, self.sizes, self.units = nn.ModuleList(members), sizes, units
        self.spreads = nn.ModuleList(
            QuantileHead(member.summary_size, sizes.forecast, quantiles, median_is_point)
            for member in members
            if quantiles
        )
        self.outage = Outage(sizes.layout)
        self.state_size = sum(member.state_size for member in members)
        # Members share their dropout masks, so they must differ by their first weights.
        self.noise_size = members[0].noise_size

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.units.mean.device

    def statistics(self) -> list[str]:
        """The names of the buffers that training changes, as a user's own layers may have."""
        kept = self.state_dict()
        return [name for name, _ in self.named_buffers() if name in kept]

    def alone(self, number: int) -> "Forecaster":
        """A forecaster of one member, whose weights it shares."""
        one = type(self)([cast(Network, self.members[number])], self.sizes, self.units, (), False)
        one.spreads, one.outage = self.spreads[number : number + 1], self.outage
        for name, buffer in self.named_buffers(recurse=False):  # new ones are on the CPU
            setattr(one, name, buffer)
        return one

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        """One pass from zero state: (batch, issue, point and quantiles, target, lead), in units."""
        scaled, _ = self.advance(batch)
        outputs = torch.cat([scaled.point[:, :, :, None], scaled.quantiles], dim=3)
        return self.in_units(outputs, scaled.level[:, :, None])

    def prepared(self, batch: Mapping[str, Tensor]) -> tuple[Any, Tensor]:
        """What the members read, and each target's level."""
        return prepare(batch, self.sizes.layout)

    def in_units(self, scaled: Tensor, level: Tensor) -> Tensor:
        """The members' mean, in units and within the targets' bounds."""
        return self.units.bounded(self.units(scaled, level).mean(0))

    def advance(
        self,
        batch: Mapping[str, Tensor],
        state: Tensor | None = None,
        spread_at: Tensor | None = None,
    ) -> tuple[Scaled, Tensor]:
        """Each member's scaled forecasts, with quantiles at the issue times `spread_at` or at all,
        and the state after the window."""
        with torch.autocast(self.device.type, enabled=False):
            inputs, level = self.prepared(self.outage(batch) if "outage" in batch else batch)
        if state is None:
            state = level.new_zeros(level.shape[0], self.state_size)
        states = state.chunk(len(self.members), 1)
        results = [member(inputs, own) for member, own in zip(self.members, states, strict=True)]
        point = torch.stack([result.forecast.float() for result in results])
        spreads = [
            spread(_at(result.summary, spread_at), _at(result.forecast.detach(), spread_at).float())
            for spread, result in zip(self.spreads, results, strict=False)
        ]
        quantiles = torch.stack(spreads) if spreads else point[:, :, :, None][:, :, :, :0]
        after = torch.cat([result.state.detach() for result in results], dim=1).float()
        extras = [result.auxiliary for result in results if result.auxiliary is not None]
        auxiliary = torch.stack(extras).float().mean() if extras else None
        return Scaled(point, quantiles, level[..., None], auxiliary), after


def _at(values: Tensor, issues: Tensor | None) -> Tensor:
    return values if issues is None else values.index_select(1, issues)
