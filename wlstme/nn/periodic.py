"""A periodic embedding of numbers (Gorishniy et al. 2022)."""

import torch
from torch import Tensor, nn


class PeriodicEmbedding(nn.Module):
    """Sines and cosines of each input at learned frequencies. From these a layer draws a threshold,
    such as the freezing point, far sooner than from the input itself."""

    def __init__(self, inputs: int, frequencies: int, hidden: int) -> None:
        super().__init__()
        self.count = frequencies
        # Flat, so that weight decay passes them over.
        self.frequencies = nn.Parameter(0.7 * torch.randn(inputs * frequencies))
        self.linear = nn.Linear(2 * inputs * frequencies, hidden, bias=False)
        self.linear.weight.data *= 0.5

    def forward(self, values: Tensor) -> Tensor:
        """From (batch, time, input) to (batch, time, hidden)."""
        phases = torch.cat([values] * self.count, dim=-1) * self.frequencies
        return self.linear(torch.cat([phases.sin(), phases.cos()], dim=-1))
