"""The arithmetic of a batch of networks of one shape. Axis 0 of every array is the network."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Activation = Literal["relu", "tanh", "sigmoid"]


def sigmoid(values: np.ndarray) -> np.ndarray:
    """The logistic function, without overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * values)


ACTIVATIONS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], ...]] = {
    "relu": (lambda x: np.maximum(x, np.zeros_like(x), out=x), lambda y: y > 0),
    "tanh": (lambda x: np.tanh(x, out=x), lambda y: 1 - y * y),
    "sigmoid": (sigmoid, lambda y: y - y * y),
}
"""Each function, and its slope in terms of its result."""


@dataclass(frozen=True)
class Shape:
    """Layer sizes from the inputs to the linear outputs. A network's weights are one flat row."""

    sizes: tuple[int, ...]
    activation: Activation

    @property
    def count(self) -> int:
        """The number of weights."""
        return sum((a + 1) * b for a, b in itertools.pairwise(self.sizes))

    def layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """Views on (network, input, output), whose last input is the bias."""
        views, first = [], 0
        for a, b in itertools.pairwise(self.sizes):
            views.append(weights[:, first : first + (a + 1) * b].reshape(-1, a + 1, b))
            first += (a + 1) * b
        return views

    def initial(self, networks: int, random: np.random.Generator) -> np.ndarray:
        """Uniform weights within the inverse root of each layer's inputs; wider for a sigmoid."""
        weights = random.uniform(-1, 1, (networks, self.count)).astype(np.float32)
        for layer in self.layers(weights):
            layer *= (3 if self.activation == "sigmoid" else 1) / np.sqrt(layer.shape[1])
        return weights

    def forward(self, weights: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
        """The inputs, each hidden layer's values and the outputs, on (network, unit, row)."""
        values, layers = [inputs], self.layers(weights)
        for layer in layers:
            summed = layer[:, :-1].mT @ values[-1]
            summed += layer[:, -1:].mT
            values.append(
                summed if layer is layers[-1] else ACTIVATIONS[self.activation][0](summed)
            )
        return values

    def backward(
        self, weights: np.ndarray, values: list[np.ndarray], slope: np.ndarray
    ) -> list[np.ndarray]:
        """From a slope at the outputs, the slope at each layer's sums, on (network, unit, row)."""
        slopes = [slope]
        for layer, hidden in zip(self.layers(weights)[:0:-1], values[-2:0:-1], strict=True):
            # With one output this is an outer product, at which NumPy's matmul is slow.
            below = layer[:, :-1] * slopes[0] if layer.shape[2] == 1 else layer[:, :-1] @ slopes[0]
            below *= ACTIVATIONS[self.activation][1](hidden)
            slopes.insert(0, below)
        return slopes

    def gradient(
        self, weights: np.ndarray, values: list[np.ndarray], slope: np.ndarray
    ) -> np.ndarray:
        """The gradient of the weights, given that of the outputs."""
        gradient, ones = np.empty_like(weights), np.ones((slope.shape[2], 1), weights.dtype)
        slopes = self.backward(weights, values, slope)
        for layer, inputs, here in zip(self.layers(gradient), values, slopes, strict=False):
            np.matmul(inputs, here.mT, out=layer[:, :-1])
            layer[:, -1:] = (here @ ones).mT
        return gradient

    def jacobian(
        self, weights: np.ndarray, values: list[np.ndarray], slope: np.ndarray
    ) -> np.ndarray:
        """The same row by row, on (network, weight, row)."""
        slopes, parts = self.backward(weights, values, slope), []
        for inputs, here in zip(values, slopes, strict=False):
            products = inputs[:, :, None] * here[:, None]
            parts += [products.reshape(len(weights), -1, slope.shape[2]), here]
        return np.concatenate(parts, axis=1)


def with_bias(values: np.ndarray) -> np.ndarray:
    """A layer's inputs followed by the constant 1, in double precision."""
    return np.concatenate([values, np.ones(values[:, :1].shape)], axis=1)
