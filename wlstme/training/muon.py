"""Muon (Jordan et al. 2024): a matrix steps along the orthogonal matrix nearest to its momentum.

`torch.optim.Muon` goes matrix by matrix. Here all of one shape, in all members, share each product.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.9
STEP_SIZE = 0.2
"""The root mean square of a step, in learning rates: about Adam's, so that they share one rate."""
ITERATIONS, LINEAR, CUBIC, QUINTIC = 5, 3.4445, -4.775, 2.0315
"""The Newton-Schulz polynomial, which takes every singular value to about 1."""
NARROWEST = 12
APART = {"identity", "out", "spreads"}
"""Embeddings and output layers, whose rows each have a meaning of their own."""


def suits_muon(name: str, weight: Tensor) -> bool:
    """Whether it is a hidden layer's matrix."""
    return weight.ndim == 2 and min(weight.shape) >= NARROWEST and APART.isdisjoint(name.split("."))


class Muon:
    """Steps some matrices of a flat tensor, given as the positions of their values in it."""

    def __init__(self, matrices: Sequence[Tensor], mixed: bool) -> None:
        self.dtype = torch.bfloat16 if mixed else torch.float32
        by_shape = defaultdict(list)
        for places in matrices:
            wide = places if places.shape[0] <= places.shape[1] else places.T
            by_shape[wide.shape].append(wide)
        self.places = [torch.stack(group) for group in by_shape.values()]
        self.momenta = [torch.zeros(at.shape, device=at.device) for at in self.places]

    def step(self, weights: Tensor, gradient: Tensor, rate: Tensor) -> None:
        """It uses their gradients up, so that the optimiser that follows only decays them."""
        for places, momentum in zip(self.places, self.momenta, strict=True):
            own, flat = gradient.take(places), places.flatten()
            ahead = own.lerp(momentum.lerp_(own, 1 - MOMENTUM), MOMENTUM)
            step = orthogonalised(ahead.to(self.dtype)).float()
            size = rate * -STEP_SIZE * places.shape[2] ** 0.5
            weights.index_add_(0, flat, (step * size).flatten())
            gradient.index_fill_(0, flat, 0)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Wide matrices on (matrix, row, column), with their singular values brought near 1."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC), x, beta=LINEAR
        )
    return x
