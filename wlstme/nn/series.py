"""WLSTME for any series: neighbour weighting, two LSTM layers, and a fusion MLP for each lead.

It knows no variable, station or unit. So it forecasts by choosing how far to follow each of its
references, judging by how they have done lately.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from wlstme.nn.forecaster import Forecaster, Scaled
from wlstme.nn.losses import Objective
from wlstme.nn.lstm import StatefulLstm
from wlstme.nn.network import Network
from wlstme.nn.references import REFERENCES, References
from wlstme.nn.series_inputs import AHEAD, OVERALL, PRESENT, STEP, SeriesInputs, series_inputs

LEVELS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
MEDIAN = LEVELS.index(0.5)


class SeriesNetwork(Network):
    """Its forecast is the quantiles at `LEVELS`."""

    replayable, state_size = True, 0

    def __init__(self, hidden: int, fusion: int) -> None:
        super().__init__()
        self.weighting = References()
        self.encode = nn.Linear(STEP, hidden)
        self.overall = nn.Linear(OVERALL, hidden)
        self.memory = StatefulLstm(hidden, hidden)
        self.summarise = nn.Sequential(
            nn.Linear(3 * hidden, 2 * hidden), nn.SiLU(), nn.Linear(2 * hidden, 4 * fusion)
        )
        self.ahead = nn.Linear(AHEAD, fusion)
        self.fuse = nn.ModuleList(nn.Linear(fusion, fusion) for _ in range(3))
        self.out = nn.Linear(fusion, REFERENCES + PRESENT + len(LEVELS) + 1)
        self.out.weight.data *= 0.05
        nn.init.zeros_(self.out.bias)

    def forward(self, batch: Any, state: Any = None) -> Any:
        """Standard scores on (series, lead, level), and the centre and spread of each series."""
        exact = partial(torch.autocast, batch["own"].device.type, enabled=False)
        with exact():
            found = self.weighting(batch)
            inputs = series_inputs(found, batch, self.weighting.memory)
        overall = self.overall(inputs.overall)
        encoded = silu(self.encode(inputs.steps) + overall[:, None])
        state = encoded.new_zeros(encoded.shape[0], self.memory.state_size)
        remembered, _ = self.memory(encoded, state)
        known = torch.cat([remembered[:, -1], encoded[:, -1], silu(overall)], 1)
        shift, *gains = self.summarise(known)[:, None].chunk(4, 2)
        fused = self.ahead(inputs.ahead) + shift
        for layer, gain in zip(self.fuse, gains, strict=True):
            fused = fused + layer(silu(fused) * (1 + gain))
        outputs = self.out(silu(fused)).float()
        with exact():
            return _composed(outputs, inputs), found.centre, found.spread


def _composed(outputs: Tensor, inputs: SeriesInputs) -> Tensor:
    """The median as a weighted sum, and the other quantiles at positive steps from it."""
    follow, weigh, gaps, size = outputs.split([REFERENCES, PRESENT, len(LEVELS), 1], 2)
    size = (2 * size - 1.5).clamp(-9, 4).exp()
    median = inputs.last + size * gaps[..., :1] + weigh @ inputs.present[..., None]
    median = median + (follow * inputs.courses).sum(2, keepdim=True)
    rising = (gaps.clamp(-9, 6).exp() * size).cumsum(2)
    return median + rising - rising[..., MEDIAN : MEDIAN + 1]


def outputs_of(quantiles: Sequence[float], mean: bool) -> Tensor:
    """The weights on (level, point forecast and quantiles) that interpolate between `LEVELS`."""
    at = [(np.arange(1_000) + 0.5) / 1_000 if mean else [0.5], *([level] for level in quantiles)]
    units = np.eye(len(LEVELS))
    return torch.tensor([[np.interp(x, LEVELS, unit).mean() for x in at] for unit in units]).float()


class SeriesForecaster(Forecaster):
    """Reads the batches of `datamodules.series`. Its scaled point forecast is already in units."""

    outputs: Tensor

    def __init__(self, network: SeriesNetwork, quantiles: Sequence[float], mean: bool) -> None:
        nn.Module.__init__(self)
        self.members, self.state_size, self.noise_size = nn.ModuleList([network]), 0, 0
        self.units: Any = None
        self.register_buffer("outputs", outputs_of(quantiles, mean), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.outputs.device

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        """The point forecast and the quantiles, on (series, lead, output)."""
        scores, centre, spread = self.members[0](batch)
        return self._in_units(scores, centre, spread, batch)

    def in_units(self, scaled: Tensor, level: Tensor) -> Tensor:
        return scaled[0]

    def advance(
        self,
        batch: Mapping[str, Tensor],
        state: Tensor | None = None,
        spread_at: Tensor | None = None,
    ) -> tuple[Scaled, Tensor]:
        scores, centre, spread = self.members[0](batch)
        point = self._in_units(scores.detach(), centre, spread, batch)[..., 0]
        level = torch.cat([centre, spread, batch["usual"][:, None, 2:]], 2)
        point = point.reshape(1, batch["stations"].shape[0], 1, -1, point.shape[1])
        return Scaled(point, scores, level), level[:, 0, :0]

    def _in_units(
        self, scores: Tensor, centre: Tensor, spread: Tensor, batch: Mapping[str, Tensor]
    ) -> Tensor:
        floor = (batch["usual"][:, None, 2:] - centre) / spread
        with torch.autocast(self.device.type, enabled=False):
            return centre + spread * (torch.maximum(scores, floor) @ self.outputs)


class SeriesObjective(Objective):
    """The pinball loss at all `LEVELS`, on a scale that tames spikes. A forecast under the floor is
    right if the floor was observed. Easy forecasts count for more, or they would never be refined."""

    def __init__(self, loss: str, stds: Tensor, spreads: Tensor, _: Any, *rest: Any) -> None:
        super().__init__(loss, stds, spreads, LEVELS, *rest)

    def forward(
        self,
        scaled: Scaled,
        units: Any,
        targets: Tensor,
        weights: Tensor,
        stations: Tensor,
        spread_at: Tensor,
    ) -> Tensor:
        centre, spread, floor = scaled.level.split(1, 2)
        observed, weights = targets[:, 0, 0, :, None], weights[:, 0, 0, :, None]
        forecast = (scaled.quantiles / 2).asinh()
        under = ((observed - centre) / spread / 2).asinh() - forecast
        under = torch.where(observed <= floor, under.clamp(max=0), under)
        width = (forecast[..., -3:-2] - forecast[..., 2:3]).detach()
        losses = under * (self.levels[:, 0, 0] - (under < 0).float())
        return (losses * weights * (width + 0.05).rsqrt()).sum() * (8 / len(LEVELS))
