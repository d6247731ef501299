"""What the layers of a network for any series read, from a series and its references."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from datamodules.series.pool import PAST
from wlstme.nn.links import MEMORIES, softened
from wlstme.nn.references import EARLIER, LIMIT, REFERENCES, Referenced

PATCH = 12
"""The time steps in one step of the LSTM."""
STEP = PATCH * (4 + REFERENCES + EARLIER)
PRESENT = 2 + len(MEMORIES) + 3 * REFERENCES
OVERALL = 6 + 2 * REFERENCES + 2 * len(MEMORIES) + PRESENT
AHEAD = 4 * REFERENCES + 10
LEAST_ERROR = 0.01
"""Of the spread. It bounds how far a smooth series' changes are enlarged."""
LINGERING = 6
"""The steps for which the start or end of a day off is still shown."""


class SeriesInputs(NamedTuple):
    """The first three are read. The forecast is a weighted sum of the others."""

    steps: Tensor
    """(series, patch, `STEP`)"""
    overall: Tensor
    """(series, `OVERALL`)"""
    ahead: Tensor
    """(series, lead, `AHEAD`)"""
    last: Tensor
    """(series, 1, 1): the latest value."""
    present: Tensor
    """(series, `PRESENT`): how far it and the references lie from each other and their means."""
    courses: Tensor
    """(series, lead, reference): the references' changes since the latest value."""


def series_inputs(found: Referenced, batch: Mapping[str, Tensor], memory: Tensor) -> SeriesInputs:
    """`memory` is `memories()` on the device."""
    own, seen, past = found.own, found.seen, found.references[..., :PAST]
    order = torch.arange(PAST, device=own.device)
    latest = _newest(order, seen)
    weights = seen.transpose(1, 2) * memory
    weights = weights / (weights.sum(1, keepdim=True) + 1e-20)
    # The latest value, the one before, and the means: of the series, and of each reference.
    taps = torch.cat([latest, _newest(order, seen - latest)], 1).transpose(1, 2)
    mine, theirs = (rows @ torch.cat([taps, weights], 2) for rows in (own, past))
    last, now = mine[..., :1], theirs[..., :1]
    present = _joined(-last, mine[..., 1:] - last, now - last, theirs[..., 3:] - now)

    change = pad((own[..., 1:] - own[..., :-1]) * seen[..., 1:] * seen[..., :-1], (1, 0))
    errors = (own - past) * seen
    rough = change.abs() @ weights + LEAST_ERROR
    misses = errors.abs() @ weights[..., :2] + LEAST_ERROR
    enlarged = [change / rough[..., :1], errors[:, :EARLIER] / misses[:, :EARLIER, :1]]
    channels = [softened(torch.cat([own, past, *enlarged], 1)), seen, found.off[..., :PAST]]
    steps = torch.cat(channels, 1).transpose(1, 2).reshape(-1, PAST // PATCH, STEP)

    floor = ((batch["usual"][:, None, 2:] - found.centre) / found.spread).clamp(-LIMIT, 0)
    age, unit = PAST - (latest * order).sum(2, keepdim=True), rough[..., :1].sqrt()
    season = batch["lags"][:, None, 1:2]
    sizes = _joined(rough, misses, age, season, batch["days"])
    standing = _joined(present / unit[:, 0], floor, last - floor, seen @ memory, last)
    overall = torch.cat([0.5 * sizes.log(), softened(standing)], 1)

    ahead, courses = _by_lead(found, batch["leads"], now, unit, floor, season)
    return SeriesInputs(steps, overall, ahead, last, present, courses)


def _by_lead(
    found: Referenced, leads: Tensor, now: Tensor, unit: Tensor, floor: Tensor, season: Tensor
) -> tuple[Tensor, Tensor]:
    def at(rows: Tensor, before: int = 0) -> Tensor:
        return rows.index_select(2, PAST + leads - before)

    coming = at(found.references)
    there = (coming != 0).float()
    courses, rise = (coming - now) * there, 3 * (coming - at(found.references, 1)) * there
    room = 3 * (coming[:, :1] - floor).clamp(max=LIMIT / 6)
    lead = leads + torch.ones_like(season)
    turn = 2 * torch.pi * lead / season
    ahead = [
        softened(torch.cat([coming, courses / unit, rise, room], 1)),
        at(found.known),
        0.5 * (at(found.unrest) + 2 * LEAST_ERROR).log(),
        at(found.off),
        at(found.off, LINGERING),
        *(0.5 * lead.log(), 1 / lead, turn.sin(), turn.cos(), (lead / season).clamp(max=2)),
    ]
    return torch.cat(ahead, 1).transpose(1, 2), courses.transpose(1, 2)


def _newest(order: Tensor, seen: Tensor) -> Tensor:
    """1 at the last step that is seen."""
    return (20 * (order - 2 * PAST * (1 - seen))).softmax(2)


def _joined(*parts: Tensor) -> Tensor:
    return torch.cat([part.flatten(1) for part in parts], 1)
