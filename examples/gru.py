"""A model of your own. From the top of the checkout: wlstme train --model=examples.gru.Gru ..."""

import torch
from torch import Tensor, nn

from wlstme.nn.network import Inputs, Network, Outputs, Sizes


class Gru(Network):
    """A GRU over the station's own history and the mean of the stations around it."""

    def __init__(self, sizes: Sizes, hidden: int = 32) -> None:
        super().__init__()
        self.state_size = self.summary_size = hidden
        self.shape = targets, leads = sizes.forecast
        self.gru = nn.GRU(sizes.history + sizes.layout.channels, hidden, batch_first=True)
        self.head = nn.Linear(hidden, targets * leads)

    def forward(self, inputs: Inputs, state: Tensor) -> Outputs:
        steps = torch.cat([inputs.history, inputs.regional], dim=-1)
        summary, after = self.gru(steps, state[None].contiguous())
        summary = summary[:, -inputs.last.shape[1] :]  # the earlier steps only warm the state up
        change = self.head(summary).unflatten(2, self.shape)
        return Outputs(inputs.last[..., None] + change, summary, after[0])
