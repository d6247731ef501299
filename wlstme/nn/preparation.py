"""From a batch of windows to a network's inputs: hiding, gap filling and regional means."""

from collections.abc import Mapping

import torch
from torch import Tensor

from datamodules.features.windows import Layout
from wlstme.nn.network import Inputs


def prepare(batch: Mapping[str, Tensor], layout: Layout) -> tuple[Inputs, Tensor]:
    """A network's inputs, and each target's level on (batch, issue, target)."""
    blend, neighbours = batch["blend"], batch["neighbours"]
    streams, stations, nodes = blend.shape[0], blend.shape[2], blend.shape[3]
    mask = torch.where(batch["visible"], 0.0, torch.nan)[:, :, None, None]
    series = batch["series"] + mask
    alone = neighbours.shape[2] == 0
    own, regional, missing = _blended(series, blend, alone)
    future, regional_future, gaps = _blended(batch["future"] + mask, blend, alone)
    first = own.shape[2] - batch["lead_index"].shape[0]
    level = _level(own[:, :, first:], layout)
    series, own, regional = (values[..., : layout.channels] for values in (series, own, regional))
    last = own[:, :, first:, : layout.targets].flatten(0, 1)
    sources = neighbours + nodes * torch.arange(streams, device=blend.device)[:, None, None]
    targets = torch.arange(streams * stations, device=blend.device).view(streams, stations, 1)
    inputs = Inputs(
        history=_with_calendar([own, missing[..., : layout.measured]], batch["calendar"]),
        regional=(regional - own).flatten(0, 1),
        future=_with_calendar([future], batch["future_calendar"]),
        regional_future=regional_future[..., : layout.weather].flatten(0, 1),
        future_gaps=gaps[..., : layout.weather].flatten(0, 1),
        lead_index=batch["lead_index"],
        last=last if layout.history else torch.zeros_like(level),
        static=batch["static"].flatten(0, 1),
        identity=batch["identity"].flatten(),
        nodes=series.flatten(0, 1),
        edge_index=torch.stack([sources, targets.expand_as(sources)])
        .permute(0, 3, 1, 2)
        .flatten(1),
        edges=batch["edges"].flatten(0, 1),
        noise=batch.get("noise"),
    )
    return inputs, level


def true_level(batch: Mapping[str, Tensor], layout: Layout, level: Tensor) -> Tensor:
    """The level on (batch, issue, target, 1), with a hidden station's own in place of its
    neighbours'. A loss on this leaves no offset for a network to learn by heart from a station's
    position, and then to misapply at a new site."""
    own = _level(batch["series"][:, : batch["identity"].shape[1]], layout)[..., None]
    return torch.where(own.isnan(), level, own)


def equal(a: Tensor, b: Tensor) -> Tensor:
    """`a == b` in the type of `a`. A CPU writes booleans one by one, in four times the time."""
    return a.detach().clone().eq_(b)


def _level(series: Tensor, layout: Layout) -> Tensor:
    level = series[..., layout.level]
    return (level + series[..., layout.channels :] if layout.beyond else level).flatten(0, 1)


def _blended(values: Tensor, blend: Tensor, alone: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The stations' own values with gaps filled by inverse distance, their regional means, and
    1 where there was a gap. Stations that are `alone` have no weights in `blend`."""
    own = values[:, : blend.shape[2]]
    if values.shape[3] == 0:
        return own, own, own
    flat, weights = values.flatten(2), blend.flatten(1, 2)
    known = flat.nan_to_num()
    present = equal(known, flat)
    filled, missing = known[:, : blend.shape[2]], 1 - present[:, : blend.shape[2]]
    if alone:
        return filled.reshape_as(own), torch.zeros_like(own), missing.reshape_as(own)
    means = (weights @ known) / (weights @ present).clamp(min=1e-30)
    near, regional = means.unflatten(1, (2, -1)).unbind(1)
    filled = torch.addcmul(filled, missing, near)
    return filled.reshape_as(own), regional.reshape_as(own), missing.reshape_as(own)


def _with_calendar(parts: list[Tensor], calendar: Tensor) -> Tensor:
    dates = calendar[:, None].expand(-1, parts[0].shape[1], -1, -1)
    return torch.cat([*parts, dates], dim=-1).flatten(0, 1)
