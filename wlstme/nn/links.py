"""Neighbour weighting where nothing is known of a link but how its series has run lately."""

import torch
from torch import Tensor, nn

from datamodules.series.pool import PAST

MEMORIES = (1e9, 20.0, 3.0)
"""The steps over which the past is summed up."""
WIDEST_SCORE = 7.0
"""No link outweighs another by more than the exponential of twice this, so that one that is known
can always stand in for one that is not."""
STATISTICS = 5
HIDDEN = 48


def memories() -> Tensor:
    """Weights on (past step, memory), each with a sum of 1."""
    return (torch.arange(PAST)[:, None] / torch.tensor(MEMORIES)).softmax(0)


def likeness(links: Tensor, linked: Tensor, own: Tensor, seen: Tensor, weights: Tensor) -> Tensor:
    """Of rows on (series, link, step) and the series' own, where both are known: how often that is,
    their correlation, slope and distance, and the links' mean. On (series, link, feature)."""
    both = linked * seen
    links, own = links * both, own * both
    count = both @ weights
    terms = (links, links * own, links * links, own * own, (links - own).abs())
    mean, product, square, own_square, apart = ((x @ weights) / (count + 1e-3) for x in terms)
    correlation = product / (square * own_square + 1e-6).sqrt()
    slope = product / (square + 0.1 * own_square + 1e-4)
    return torch.cat([count, 2 * correlation, slope, 0.5 * (apart + 0.02).log(), softened(mean)], 2)


def softened(values: Tensor) -> Tensor:
    """Nearly the same up to 1, and growing as a root beyond."""
    return values / (1 + 0.5 * values.abs()).sqrt()


class LinkWeighting(nn.Module):
    """An MLP scores each link from its `likeness` in several views and from its attributes. Each
    head is a softmax average of the links, in any number and order, so it is one more series."""

    def __init__(self, views: int, attributes: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.first = nn.Linear(views * STATISTICS * len(MEMORIES) + attributes, HIDDEN)
        self.rest = nn.Sequential(
            nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, 2 * heads)
        )

    def forward(self, features: list[Tensor], real: Tensor) -> tuple[Tensor, Tensor]:
        """Weights, and gains that can turn a link round, on (series, head, link)."""
        scores, gains = self.rest(self.first(torch.cat(features, 2))).transpose(1, 2).chunk(2, 1)
        weights = (WIDEST_SCORE * (scores / 2).tanh()).exp() * real[:, None]
        return weights / (weights.sum(2, keepdim=True) + 1e-9), gains
