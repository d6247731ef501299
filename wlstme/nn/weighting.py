"""Neighbour weighting. It reads inputs, not hidden state, so one call covers all time steps."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from wlstme.nn.network import Inputs, Sizes
from wlstme.nn.preparation import equal

MOST_SHARED = 6
"""The most targets and past inputs that neighbours pass on."""


class _Edges(NamedTuple):
    """All that needs no weights. It is on (channel, neighbour, station x time), so that every
    operation runs along long rows."""

    differences: Tensor
    conditions: Tensor
    """What an edge is scored by, with the last two axes as one."""
    barrier: Tensor
    """Added to the scores, it shuts out padding and neighbours without a value."""
    length: Tensor
    slope: Tensor


class NeighbourWeighting(MessagePassing):
    """An MLP scores each edge from its geometry and the wind; each head is a softmax average of
    how the neighbours differ from the station. The first value's slope is passed on beside them."""

    channels: Tensor

    def __init__(self, sizes: Sizes, heads: int, wind: bool, hidden: int = 8) -> None:
        super().__init__(aggr=None, node_dim=1)
        layout = sizes.layout
        shared = list(range(min(layout.measured or layout.values, MOST_SHARED)))
        changes = [layout.values + target for target in range(layout.targets * layout.history)]
        self.wind = layout.wind if wind else ()
        channels = [*shared, *changes, layout.level.start, *self.wind]
        self.register_buffer("channels", torch.tensor(channels), persistent=False)
        self.neighbours, self.width = sizes.neighbours, heads * len(channels) + 2
        self.first = nn.Linear(sizes.edge + 1 + 3 * bool(self.wind), hidden, bias=False)
        self.second = nn.Linear(hidden, heads, bias=False)
        # Each head starts with its own taste for distance, from flat to the nearest only.
        self.reach = nn.Parameter(torch.linspace(0, 2, heads) if heads > 1 else torch.ones(1))

    def forward(self, inputs: Inputs) -> Tensor:
        """Weighted differences on (batch, time, head x channel), then the slope (east, north)."""
        edges = self._edges(inputs)
        heads = [(head * edges.differences).sum(1) for head in self._weights(edges).unbind()]
        summed = torch.cat([*heads, edges.slope])
        summed = summed.flatten().view_as(summed)  # so that its gradient lies along long rows too
        return summed.t().unflatten(0, (inputs.history.shape[0], -1))

    def weights(self, inputs: Inputs) -> Tensor:
        """Each head's weights on (batch, time, head, neighbour)."""
        weights = self._weights(self._edges(inputs)).permute(2, 0, 1)
        return weights.unflatten(0, (inputs.history.shape[0], -1))

    def _weights(self, edges: _Edges) -> Tensor:
        with torch.autocast(edges.slope.device.type, enabled=False):  # it slows layers so narrow
            scores = self.second.weight @ (self.first.weight @ edges.conditions).relu_()
        scores = scores.unflatten(1, (self.neighbours, -1))
        return (scores + edges.barrier - self.reach[:, None, None] * edges.length).softmax(dim=1)

    def _edges(self, inputs: Inputs) -> _Edges:
        def passed() -> _Edges:
            nodes, own = (
                x.flatten(0, 1).t().index_select(0, self.channels).unflatten(1, (x.shape[0], -1))
                for x in (inputs.nodes, inputs.history)
            )
            edges = inputs.edges.permute(2, 1, 0)[..., None].expand(-1, -1, -1, own.shape[2])
            return self.propagate(
                inputs.edge_index,
                x=(nodes, None),
                own=own.flatten(1)[:, None],
                edges=edges.flatten(2),
                size=(nodes.shape[1], own.shape[1]),
            )

        return inputs.once((NeighbourWeighting, self.wind), passed)

    def message(self, x_j: Tensor, own: Tensor) -> Tensor:
        """How each neighbour differs from the station, or NaN."""
        return x_j.reshape(own.shape[0], self.neighbours, -1) - own

    def aggregate(self, inputs: Tensor, own: Tensor, edges: Tensor) -> _Edges:
        """Every station has the same number of edges, so the softmax and the sums are dense."""
        differences = inputs.nan_to_num()
        present = equal(differences[0], inputs[0]) * edges[0]
        conditions = [edges, differences[:1]]
        if self.wind:
            u, v = torch.add(own[-2:], differences[-2:], alpha=0.5)
            along, across = u * edges[2] + v * edges[3], (u * edges[3] - v * edges[2]).abs()
            conditions += [
                x[None] for x in (along, across, 2 * along / (along.abs() + across + 0.1))
            ]
        slope = 4 * (differences[:1] * edges[2:4]).mean(1)  # about unit scale
        return _Edges(
            differences, torch.cat(conditions).flatten(1), 60 * present - 60, edges[1], slope
        )


class PaperWeighting(MessagePassing):
    """The paper's three-layer MLP: one weighted value for each neighbour and target, from its
    value, its wind speed, the distance, and the angle between its wind and the edge."""

    def __init__(self, sizes: Sizes, hidden: int = 16) -> None:
        super().__init__(aggr=None, node_dim=0)
        self.layout, self.neighbours = sizes.layout, sizes.neighbours
        targets = sizes.layout.targets
        self.width = sizes.neighbours * targets
        self.mlp = nn.Sequential(
            nn.Linear(targets + sizes.edge - 3 + 2 * bool(self.layout.wind), hidden),
            nn.ReLU(),
            nn.Linear(hidden, targets),
        )

    def forward(self, inputs: Inputs) -> Tensor:
        """Weighted values on (batch, time, neighbour x target)."""
        nodes = inputs.nodes[..., : max(self.layout.values, self.layout.targets)].nan_to_num()
        size = (nodes.shape[0], inputs.edges.shape[0])
        return self.propagate(inputs.edge_index, x=(nodes, None), edges=inputs.edges, size=size)

    def message(self, x_j: Tensor, edges: Tensor) -> Tensor:
        edges = edges.transpose(0, 1).flatten(0, 1)[:, None].expand(-1, x_j.shape[1], -1)
        parts = [x_j[..., : self.layout.targets], edges[..., 1:2], edges[..., 4:]]
        if self.layout.wind:
            u, v = (x_j[..., component] for component in self.layout.wind)
            speed = (u * u + v * v).sqrt()
            cosine = (u * edges[..., 2] + v * edges[..., 3]) / speed.clamp(min=1e-6)
            parts.append(torch.stack([speed, cosine.clamp(-0.9999, 0.9999).acos()], dim=-1))
        return self.weigh(torch.cat(parts, dim=-1)) * edges[..., :1]

    def weigh(self, parts: Tensor) -> Tensor:
        """The weighted values of one edge, from (values, log distance, attributes, wind)."""
        return self.mlp(parts)

    def aggregate(self, inputs: Tensor) -> Tensor:
        """The neighbours stay apart, nearest first."""
        return inputs.unflatten(0, (self.neighbours, -1)).permute(1, 2, 0, 3).flatten(2)


class DistanceWeighting(PaperWeighting):
    """LSTME's fixed weights: each neighbour's value, scaled down linearly with its distance."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        del self.mlp

    def weigh(self, parts: Tensor) -> Tensor:
        targets = self.layout.targets
        distance = parts[..., targets : targets + 1].exp().unflatten(0, (self.neighbours, -1))
        weights = 1 - distance / (distance.amax(0, keepdim=True) + distance.mean(0, keepdim=True))
        return parts[..., :targets] * weights.flatten(0, 1)
