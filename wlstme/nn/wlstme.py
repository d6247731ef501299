"""Our WLSTME: neighbour weighting, a stateful LSTM, and fusion with what is known ahead."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from wlstme.nn.changes import ANOMALY, enlarged, step_gain
from wlstme.nn.fusion import Baseline, SeasonalAttention, WeatherDecoder, WeatherStep, weather_gaps
from wlstme.nn.lstm import StatefulLstm
from wlstme.nn.network import Inputs, Network, Outputs, Sizes
from wlstme.nn.periodic import PeriodicEmbedding
from wlstme.nn.weighting import NeighbourWeighting

EMBEDDING, WIDE_EMBEDDING = 8, 32
SLOWEST_GATE = 4.0
"""Without the targets' history, forget gates start from 0 up to this bias, at which a cell keeps
its content for some 50 steps."""


class WlstmeNetwork(Network):
    """One network for all stations, told apart by an embedding and their attributes."""

    replayable = True

    def __init__(
        self,
        sizes: Sizes,
        hidden: int,
        fusion: int,
        heads: int,
        decoder: int,
        dropout: float,
        wind: bool,
        modulate: bool = False,
        outages: bool = False,
        layers: int = 2,
        slopes: list[list[float]] | None = None,
        frequencies: int = 0,
    ) -> None:
        super().__init__()
        self.sizes, self.dropout, layout = sizes, dropout, sizes.layout
        self.hidden = hidden
        has_graph = bool(sizes.neighbours and layout.values)
        self.weighting = NeighbourWeighting(sizes, heads, wind) if has_graph else None
        around = self.weighting.width + 2 * layout.values if self.weighting else 0
        embedding = WIDE_EMBEDDING if modulate else EMBEDDING
        self.identity = nn.Embedding(sizes.stations + 1, embedding)
        nn.init.normal_(self.identity.weight, std=0.1)
        self.place = nn.Linear(embedding + sizes.static, hidden, bias=False)
        self.encode = nn.Linear(sizes.history + around, hidden)
        self.memory = StatefulLstm(hidden, hidden, layers)
        self.fuse = nn.Linear(2 * hidden, fusion)
        self.out = nn.Linear(fusion, layout.targets * layout.leads)
        self.out.weight.data *= 0.1
        nn.init.zeros_(self.out.bias)
        self.baseline = Baseline(sizes, slopes)
        self.step = self.decoder = self.modulation = self.gate = self.periodic = None
        if layout.weather and layout.leads == 1:
            self.step = WeatherStep(sizes, fusion, outages)
        if layout.weather and layout.leads > 1:
            self.decoder = WeatherDecoder(sizes, fusion, decoder, wind and has_graph, outages)
        self.seasons = SeasonalAttention(sizes, fusion) if layout.lags else None
        self.gaps = (
            nn.Linear(3 * layout.weather, fusion, False) if outages and layout.weather else None
        )
        if modulate:
            self.modulation = nn.Sequential(
                nn.Linear(embedding + sizes.static, hidden),
                nn.SiLU(),
                nn.Linear(hidden, 2 * hidden + fusion),
            )
            self.gate = nn.Linear(fusion, fusion)
            self.memory.remember(SLOWEST_GATE)
        if frequencies and layout.values:
            self.periodic = PeriodicEmbedding(layout.values, frequencies, hidden)
        self.state_size, self.summary_size = self.memory.state_size, fusion
        self.noise_size = hidden + fusion

    def forward(self, inputs: Inputs, state: Tensor) -> Outputs:
        hidden = self.hidden
        first = inputs.history.shape[1] - inputs.last.shape[1]
        encoded, slope = self._encode(inputs)
        station = torch.cat([self.identity(inputs.identity), inputs.static], dim=1)
        offset = self.place(station)[:, None]
        if self.modulation:
            own = self.modulation(station)[:, None]
            encoded, offset = (
                encoded * (1 + own[..., :hidden]),
                offset + own[..., hidden : 2 * hidden],
            )
        encoded = self._dropped(silu(encoded + offset), inputs, 0)
        remembered, state = self.memory(encoded, state)
        fused = self.fuse(torch.cat([remembered, encoded], dim=-1)[:, first:])
        forecast = self.baseline(inputs)
        if self.step:
            weather, direct = self.step(inputs)
            fused, forecast = fused + weather, forecast + direct
        if self.gaps:
            fused = fused + self.gaps(weather_gaps(inputs))
        summary = silu(fused + own[..., 2 * hidden :] if self.modulation else fused)
        if self.gate:
            summary = summary * (1 + self.gate(summary))
        summary = self._dropped(summary, inputs, hidden)
        forecast = forecast + self.out(summary).unflatten(2, self.sizes.forecast)
        if self.seasons:
            forecast = forecast + self.seasons(inputs, summary)
        if self.decoder:
            forecast = forecast + self.decoder(
                inputs, summary, None if slope is None else slope[:, first:]
            )
        return Outputs(forecast, summary, state)

    def _encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """The inputs at the LSTM's width, and the target's slope across the neighbours."""
        history, layout, slope = inputs.history, self.sizes.layout, None
        changes, gain = history[..., layout.changes], step_gain(layout.per_day)
        parts = [
            history[..., : layout.values],
            enlarged(changes, gain),
            enlarged(history[..., layout.changes.stop : layout.level.start], ANOMALY),
            history[..., layout.level].clamp(-4, 4),
            history[..., layout.level.stop :],
        ]
        if self.weighting:
            weighted, regional = self.weighting(inputs), inputs.regional
            regional_changes = enlarged(regional[..., layout.changes] + changes, gain)
            parts += [regional[..., : layout.values], regional_changes, weighted]
            slope = weighted[..., -2:].detach()
        encoded = self.encode(torch.cat(parts, dim=-1))
        return (encoded + self.periodic(parts[0]) if self.periodic else encoded), slope

    def _dropped(self, values: Tensor, inputs: Inputs, first: int) -> Tensor:
        """Dropout by the noise from number `first` on. A stream's stations have one mask, as
        independent ones would cancel."""
        if (noise := inputs.noise) is None:
            return values

        def mask() -> Tensor:
            own = noise[..., first : first + values.shape[2]].clone()
            return own.ge_(self.dropout).div_(1 - self.dropout).to(values.dtype)

        kept = inputs.once((WlstmeNetwork, first), mask)
        return (values.unflatten(0, (noise.shape[0], -1)) * kept[:, None]).flatten(0, 1)
