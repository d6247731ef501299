"""Neighbour weighting. It reads inputs, not hidden state, so one call covers all time steps."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from wlstme.nn.network import Inputs, Sizes

MOST_SHARED = 6
"""The most targets and past inputs that neighbours pass on."""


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
        summed = self._pass(inputs, weights_only=False)
        summed = summed.flatten().view_as(summed)  # so that its gradient lies along long rows too
        return summed.t().unflatten(0, (inputs.history.shape[0], -1))

    def weights(self, inputs: Inputs) -> Tensor:
        """Each head's weights on (batch, time, head, neighbour)."""
        weights = self._pass(inputs, weights_only=True).permute(2, 0, 1)
        return weights.unflatten(0, (inputs.history.shape[0], -1))

    def _pass(self, inputs: Inputs, weights_only: bool) -> Tensor:
        # Channels lead and (station, time) is last, so that every operation runs along long rows.
        nodes, own = (
            x.permute(2, 0, 1)[self.channels].contiguous() for x in (inputs.nodes, inputs.history)
        )
        edges = inputs.edges.permute(2, 1, 0)[..., None].expand(-1, -1, -1, own.shape[2])
        return self.propagate(
            inputs.edge_index,
            x=(nodes, None),
            own=own.flatten(1)[:, None],
            edges=edges.flatten(2),
            weights_only=weights_only,
            size=(nodes.shape[1], own.shape[1]),
        )

    def message(self, x_j: Tensor, own: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Scores and differences, on (head or channel, neighbour, station x time)."""
        differences = x_j.reshape(own.shape[0], self.neighbours, -1) - own
        first = differences[0]
        differences = differences.nan_to_num()
        present = (differences[0] == first).float() * edges[0]
        conditions = [edges, differences[:1]]
        if self.wind:
            u, v = torch.add(own[-2:], differences[-2:], alpha=0.5)
            along, across = u * edges[2] + v * edges[3], (u * edges[3] - v * edges[2]).abs()
            conditions.append(
                torch.stack([along, across, 2 * along / (along.abs() + across + 0.1)])
            )
        hidden = (self.first.weight @ torch.cat(conditions).flatten(1)).relu()
        scores = (self.second.weight @ hidden).float().unflatten(1, (self.neighbours, -1))
        return scores + (60 * present - 60) - self.reach[:, None, None] * edges[1], differences

    def aggregate(self, inputs: tuple[Tensor, Tensor], edges: Tensor, weights_only: bool) -> Tensor:
        """Every station has the same number of edges, so the softmax and the sum are dense."""
        scores, differences = inputs
        weights = scores.softmax(dim=1)
        if weights_only:
            return weights
        slope = 4 * (differences[:1] * edges[2:4]).mean(1)  # about unit scale
        return torch.cat([*((head * differences).sum(1) for head in weights.unbind()), slope])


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
