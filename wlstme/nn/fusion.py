"""Fusion: from what the LSTM remembers, and what is known ahead, to a forecast for each lead."""

import torch
from torch import Tensor, nn

from wlstme.nn.changes import SPAN, enlarged, step_gain
from wlstme.nn.network import Inputs, Sizes
from wlstme.nn.preparation import equal

FROM_NOW = 0.8
"""Weather ahead is mostly taken as its change from now, which holds better in a new season."""
KEPT_ERROR = 0.4
"""A regression's error fades faster than the target's own departure: it keeps this share as much."""
STRIDES = 6
LONGEST_STRIDE = 4
"""The decoder covers a horizon in about `STRIDES` steps, but of no more leads than this each."""


class WeatherStep(nn.Module):
    """The weather of a single lead: a part of the fusion MLP's input, and a linear forecast."""

    def __init__(self, sizes: Sizes, hidden: int, outages: bool) -> None:
        super().__init__()
        self.outages = outages
        now = 2 * sizes.layout.weather
        ahead = changes = now * sizes.layout.horizon
        self.fuse = nn.Linear(now + ahead + changes, hidden, bias=False)
        self.direct = nn.Linear(now + ahead, sizes.layout.targets, bias=False)
        nn.init.zeros_(self.direct.weight)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """On (batch, issue, hidden) and (batch, issue, target, 1)."""
        weather = _by_lead(_weather(inputs), inputs.lead_index)
        now, ahead = weather[:, :, :1], weather[:, :, 1:]
        if self.outages:  # weather that is not known is taken to stay as it is
            lost = _by_lead(_lost(inputs), inputs.lead_index)[:, :, 1:] > 0
            ahead = torch.where(torch.cat([lost, lost], dim=-1), now, ahead)
        weather = torch.cat([now, ahead - FROM_NOW * now], dim=2).flatten(2)
        fused = self.fuse(torch.cat([weather, enlarged(ahead - now, SPAN).flatten(2)], dim=2))
        return fused, self.direct(weather)[..., None]


class WeatherDecoder(nn.Module):
    """A small LSTM that walks through the leads, a few at a time, so that each sees the weather
    leading up to it, with its change over the last step and since now.

    With forecast wind it also sees the *drift*: the change that this lead's wind would bring by
    moving today's pattern, that is, the wind times the target's slope across the neighbours.
    """

    walk: Tensor
    """The first lead of every stride, then the second of every stride, and so on."""

    def __init__(self, sizes: Sizes, summary: int, hidden: int, drift: bool, outages: bool) -> None:
        super().__init__()
        self.outages = outages
        width, layout = sizes.future + sizes.layout.weather, sizes.layout
        self.wind, self.leads = layout.future_wind if drift else (), layout.leads
        self.gain = step_gain(layout.per_day)
        stride = min(-(-self.leads // STRIDES), LONGEST_STRIDE)
        self.stride, self.strides = stride, -(-self.leads // stride)
        walk = torch.arange(1, 1 + self.strides * stride).clamp(max=self.leads)
        self.register_buffer("walk", walk.view(-1, stride).t().flatten(), persistent=False)
        self.ahead = nn.Linear(
            stride * (width + 4 * layout.weather + bool(self.wind) + outages), hidden
        )
        self.now = nn.Linear(width, hidden, bias=False)
        self.start = nn.Linear(summary, 3 * hidden)
        self.lstm = nn.LSTM(hidden, hidden)
        self.out = nn.Linear(hidden, stride * 2 * layout.targets)
        self.out.weight.data *= 0.3

    def forward(self, inputs: Inputs, summary: Tensor, slope: Tensor | None) -> Tensor:
        """Forecasts on (batch, issue, target, lead). `slope` is on (batch, issue, 2)."""
        key = (WeatherDecoder, self.wind, self.outages, summary.dtype)
        now, ahead = inputs.once(key, lambda: self._read(inputs, slope, summary.dtype))
        context, hidden, cell = self.start(summary.transpose(0, 1).flatten(0, 1)).chunk(3, dim=1)
        context = context + self.now(now)
        steps = self.ahead(ahead).view(self.strides, -1, context.shape[1]) + context
        # This is tanh, which a CPU takes thrice as long for.
        hidden = (2 * hidden.float()).sigmoid() * 2 - 1
        state = (hidden.to(cell.dtype)[None], cell[None].contiguous())
        outputs = self.out(self.lstm(steps.relu_(), state)[0])
        outputs = outputs.view(self.strides, summary.shape[1], summary.shape[0], self.stride, -1)
        change, kept = outputs.permute(2, 1, 4, 0, 3).flatten(3)[..., : self.leads].chunk(2, dim=2)
        return change + kept * inputs.last[..., None]

    def _read(
        self, inputs: Inputs, slope: Tensor | None, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """What is known now, on (issue x batch, channel), and for each stride, on (stride x issue
        x batch, lead x channel). The batch lies last in memory, so that all rows are long."""
        future, regional = _batch_last(inputs.future), _batch_last(inputs.regional_future)
        known = torch.cat([future, regional])
        weather = torch.cat([future[: regional.shape[0]], regional])
        now, rows = inputs.lead_index[:, 0], inputs.lead_index.t().index_select(0, self.walk)

        def by_lead(values: Tensor, rows: Tensor) -> Tensor:
            return values.index_select(1, rows.flatten()).unflatten(1, (len(self.walk), -1))

        last_step = enlarged(weather[:, 1:] - weather[:, :-1], self.gain)
        since_now = enlarged(by_lead(weather, rows) - weather.index_select(1, now)[:, None], SPAN)
        columns, since_now = [known[:, 1:], last_step], since_now.to(dtype)
        if self.outages:  # weather that is not known is taken to stay as it is
            lost = _batch_last(_lost(inputs))
            seen = torch.cat([1 - lost] * 2)
            columns[1:] = [last_step * seen[:, 1:] * seen[:, :-1], lost[:, 1:].mean(0, True)]
            since_now = since_now * by_lead(seen.to(dtype), rows)
        ahead = by_lead(torch.cat(columns).to(dtype), rows - 1)
        parts = [ahead, since_now]
        if self.wind and slope is not None:
            u, v = (ahead[inputs.future.shape[2] + at] for at in self.wind)
            east, north = slope.permute(2, 1, 0).contiguous().unbind()
            parts.append((u * east + v * north).to(dtype)[None])
        parts = [x.view(x.shape[0], self.stride, -1).transpose(0, 1) for x in parts]
        known_now = known.index_select(1, now).flatten(1).to(dtype)
        return known_now.t(), torch.cat(parts, dim=1).flatten(0, 1).t()


class Baseline(nn.Module):
    """What the network corrects: the last value fading to the level, plus the usual daily cycle.
    With `slopes`, on (target, future input), the level goes with the weather."""

    slopes: Tensor | None

    def __init__(self, sizes: Sizes, slopes: list[list[float]] | None = None) -> None:
        super().__init__()
        layout = sizes.layout
        table = torch.tensor(slopes or [[]]).t().contiguous()
        self.register_buffer("slopes", table if table.any() else None)
        self.profiles = slice(layout.weather, layout.weather + layout.targets)
        # Flat, so that weight decay passes them over.
        self.kept = nn.Parameter(torch.linspace(0.9, 0.4, layout.leads).repeat(layout.targets))
        self.daily = nn.Parameter(torch.full_like(self.kept, 0.3)) if layout.profiles else None
        self.shape = sizes.forecast
        if self.slopes is not None:
            self.kept.data *= torch.where(self.slopes.any(0), KEPT_ERROR, 1).repeat_interleave(
                layout.leads
            )

    def forward(self, inputs: Inputs) -> Tensor:
        """On (batch, issue, target, lead)."""
        kept = self.kept.view(self.shape)
        forecast = inputs.last[..., None] * kept
        if self.slopes is not None:
            weather, lost = (
                _by_lead(values[..., : len(self.slopes)], inputs.lead_index)
                for values in (inputs.future, _lost(inputs))
            )
            weather = torch.lerp(weather, weather[:, :, :1], lost)  # unknown, it stays as it is
            explained = (weather[..., None] * self.slopes).sum(3).transpose(2, 3)
            forecast = forecast + explained[..., 1:] - explained[..., :1] * kept
        if self.daily is None:
            return forecast
        profile = _by_lead(inputs.future[..., self.profiles], inputs.lead_index).transpose(2, 3)
        return forecast + self.daily.view(self.shape) * (profile[..., 1:] - profile[..., :1] * kept)


class SeasonalAttention(nn.Module):
    """Adds the course that the target took from the same hour of earlier days and weeks. How much
    of each is partly fixed for a lead, and partly read from what the network knows just now."""

    def __init__(self, sizes: Sizes, summary: int) -> None:
        super().__init__()
        layout = sizes.layout
        self.lags = slice(layout.weather + layout.targets, layout.weather + layout.profiles)
        self.count, self.leads = layout.profiles - layout.targets, layout.leads
        self.targets = layout.targets
        self.fixed = nn.Parameter(torch.full((self.count * layout.leads,), 0.05))
        self.start = nn.Parameter(torch.linspace(0.9, 0.4, layout.leads).repeat(self.count))
        self.weigh = nn.Linear(summary, self.count)
        self.weigh.weight.data *= 0.1
        nn.init.zeros_(self.weigh.bias)

    def forward(self, inputs: Inputs, summary: Tensor) -> Tensor:
        """On (batch, issue, target, lead)."""
        lags = _by_lead(inputs.future[..., self.lags], inputs.lead_index).transpose(2, 3)
        course = lags[..., 1:] - lags[..., :1] * self.start.view(self.count, -1)
        weights = self.fixed.view(self.count, -1) + self.weigh(summary).float()[..., None]
        return (course * weights).unflatten(2, (-1, self.targets)).sum(2)


def _weather(inputs: Inputs) -> Tensor:
    """The station's weather and the region's, on (batch, row, channel)."""
    regional = inputs.regional_future
    return torch.cat([inputs.future[..., : regional.shape[2]], regional], dim=-1)


def _lost(inputs: Inputs) -> Tensor:
    """On (batch, row, weather): 1 where it is known neither at the station nor around it."""
    regional = inputs.regional_future
    return inputs.future_gaps * equal(regional, regional.new_zeros(()))


def _batch_last(values: Tensor) -> Tensor:
    """From (batch, row, channel) to (channel, row, batch)."""
    return values.permute(2, 1, 0).contiguous()


def weather_gaps(inputs: Inputs) -> Tensor:
    """On (batch, issue, 3 x weather): what was filled now, halfway and at the last lead."""
    rows, last = inputs.lead_index, inputs.lead_index.shape[1] - 1
    rows = torch.stack([rows[:, 0], rows[:, (last + 1) // 2], rows[:, last]], dim=1)
    return _by_lead(inputs.future_gaps, rows).flatten(2)


def _by_lead(values: Tensor, rows: Tensor) -> Tensor:
    """Values on (batch, row, channel) at rows on (issue, lead)."""
    return values.index_select(1, rows.flatten()).view(values.shape[0], *rows.shape, -1)
