"""From the rows of a window to *references*: series that run beside the target and on into the
horizon, from which its forecast is composed."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from datamodules.series.pool import MAX_HORIZON, PAST
from wlstme.nn.links import MEMORIES, LinkWeighting, likeness, memories

EARLIER, NEAR, OTHER = 6, 2, 3
"""The heads over a series' earlier seasons, its neighbours and the station's other variables."""
REFERENCES = EARLIER + 2 * (NEAR + OTHER)
OLD, PRIOR = 0.005, 1e-3
"""What a value of an earlier season, and the usual mean and spread, count for in the scale."""
LIMIT = 30
BRIDGE = (0.003, 0.01, 0.03, 0.1, 1.0, 2.0)
"""The weights of a gap's surroundings. Across two steps it is linear interpolation."""


class Referenced(NamedTuple):
    """Series on (series, row, column), as standard scores of the recent past."""

    own: Tensor
    seen: Tensor
    references: Tensor
    known: Tensor
    """Like `references`: the share of each head's weight that has a value."""
    unrest: Tensor
    """How much the earlier seasons differ, for two of the heads."""
    off: Tensor
    centre: Tensor
    spread: Tensor


class References(nn.Module):
    """It computes in float32, as a smooth series' changes are lost in bfloat16."""

    memory: Tensor
    bridge: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.earlier = LinkWeighting(2, 6, EARLIER)
        self.near, self.others = LinkWeighting(3, 1, NEAR), LinkWeighting(3, 1, OTHER)
        apart = (torch.arange(PAST + MAX_HORIZON) - torch.arange(PAST + MAX_HORIZON)[:, None]).abs()
        bridge = torch.tensor([1e3, *BRIDGE[::-1], 0])[apart.clamp(max=len(BRIDGE) + 1)]
        self.register_buffer("bridge", bridge / 1e3, persistent=False)
        self.register_buffer("memory", memories(), persistent=False)

    def forward(self, batch: Mapping[str, Tensor]) -> Referenced:
        rows, seen = _known(batch["own"])
        mean, std = batch["usual"][:, None, :1], batch["usual"][:, None, 1:2]
        rows = (rows - mean) / std
        counted = torch.cat([seen[:, :1, :PAST], OLD * seen[:, 1:, :PAST]], 1)
        centre, spread = _scale(rows[..., :PAST], counted, (1, 2))
        rows = ((rows - centre) / spread).clamp(-LIMIT, LIMIT) * seen
        off = _known(batch["days_off"])[0]
        earlier, known, unrest = self._earlier(rows, seen, off, batch)
        own = _views(rows[:, :2, None, :PAST], seen[:, :2, None, :PAST], 0)
        km = 0.3 * ((batch["km"] + 1) / 30).log()[..., None]
        near = self._linked(self.near, batch["near"], own, km)
        others = self._linked(self.others, batch["others"], own, None)
        return Referenced(
            rows[:, :1, :PAST],
            seen[:, :1, :PAST],
            torch.cat([earlier, near[0], others[0]], 1),
            torch.cat([known, near[1], others[1]], 1),
            unrest,
            off[:, :1],
            mean + std * centre,
            std * spread,
        )

    def _earlier(
        self, rows: Tensor, seen: Tensor, off: Tensor, batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Every other head passes over a working day where a day off is wanted, and the reverse."""
        past, there = rows[..., :PAST], seen[..., :PAST]
        features = [
            likeness(values[:, 1:], known[:, 1:], values[:, :1], known[:, :1], self.memory)
            for values, known in [(past, there), _changes(past, there)]
        ]
        lags, days = batch["lags"][:, 1:], batch["days"]
        unlike = (off[:, 1:] - off[:, :1]).abs()
        turns = [(2 * torch.pi / cycle * lags * days).cos() for cycle in (7, 365.25)]
        season = lags[:, :1].expand_as(lags)
        attributes = [
            (lags / season).log(),
            0.3 * season.log(),
            0.3 * days.log() + 0 * lags,
            *turns,
        ]
        features += [torch.stack(attributes, 2), unlike[..., :PAST] @ self.memory[:, 2:]]
        rows, seen = rows[:, 1:], seen[:, 1:]
        weights, _ = self.earlier(features, seen.amax(2))
        means, shares, unrest, alike = [], [], [], seen * (1 - 0.999 * unlike)
        for heads, counted in zip(weights.chunk(2, 1), [alike, seen], strict=True):
            share, values = heads @ counted, rows * counted
            means.append(heads @ values / (share + 1e-9))
            shares.append(share)
            square = heads[:, :1].detach() @ (values * rows) / (share[:, :1].detach() + 1e-9)
            unrest.append((square - means[-1][:, :1].detach().square()).relu().sqrt())
        return torch.cat(means, 1), torch.cat(shares, 1), torch.cat(unrest, 1)

    def _linked(
        self,
        weighting: LinkWeighting,
        rows: Tensor,
        own: list[tuple[Tensor, Tensor]],
        attribute: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Rows on (series, now or a season ago, link, column), each scaled by its own past. Links
        without an `attribute` are told apart by whether they are known ahead."""
        rows, seen = _known(rows)
        past = seen[..., :PAST]
        count = past.sum((1, 3), keepdim=True)
        rows = rows - (rows[..., :PAST].sum((1, 3), keepdim=True) / count.clamp(min=1))
        rows = rows * seen
        spread = (rows[..., :PAST].square().sum((1, 3), keepdim=True) / count.clamp(min=1)).sqrt()
        lively = (spread > 0).float()
        rows, seen = (rows * (lively / (spread + 1e-20))).clamp(-LIMIT, LIMIT), seen * lively
        features = [
            likeness(*theirs, *ours, self.memory)
            for theirs, ours in zip(_views(rows[..., :PAST], seen[..., :PAST], 1), own, strict=True)
        ]
        ahead = seen[:, 0, :, PAST : PAST + len(BRIDGE)].amax(2, keepdim=True)
        weights, gains = weighting(
            [*features, ahead if attribute is None else attribute], lively[:, 0, :, 0]
        )
        gains = gains + features[0][:, None, :, len(MEMORIES)] / 2  # the correlation
        sums, shares = (weights * gains)[:, None] @ rows, weights[:, None] @ seen
        if attribute is None:  # a weather forecast often has longer steps
            bridge = self.bridge[: rows.shape[3], : rows.shape[3]]
            return (sums @ bridge / (shares @ bridge + 1e-12)).flatten(1, 2), shares.flatten(1, 2)
        return (sums / (shares + 1e-9)).flatten(1, 2), shares.flatten(1, 2)


def _known(rows: Tensor) -> tuple[Tensor, Tensor]:
    seen = rows == rows
    return torch.where(seen, rows, 0.0), seen.float()


def _scale(values: Tensor, weights: Tensor, axes: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of standard scores, which are 0 and 1 without any value."""
    count = weights.sum(axes, keepdim=True) + PRIOR
    centre = (values * weights).sum(axes, keepdim=True) / count
    square = ((values - centre).square() * weights).sum(axes, keepdim=True)
    return centre, ((square + PRIOR) / count).sqrt()


def _changes(values: Tensor, seen: Tensor, delay: int = 0) -> tuple[Tensor, Tensor]:
    """From step to step, `delay` steps earlier."""
    end = PAST - delay
    change = 3 * (values[..., 1:end] - values[..., : end - 1])
    both = seen[..., 1:end] * seen[..., : end - 1]
    return pad(change, (1 + delay, 0)), pad(both, (1 + delay, 0))


def _views(rows: Tensor, seen: Tensor, delay: int) -> list[tuple[Tensor, Tensor]]:
    """The values, their change over a season, and their change over a step. A link's steps are
    delayed, to show whether it runs ahead of the series."""
    now, there = rows[:, 0], seen[:, 0]
    return [(now, there), (now - rows[:, 1], there * seen[:, 1]), _changes(now, there, delay)]
