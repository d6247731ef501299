"""Clipping, the optimiser and weight averaging, on all weights as one tensor.

Each is then a few operations, whatever the number of layers and members, and so is the sum over
ranks. Lightning's `WeightAveraging` and clipping go weight by weight, and cannot be recorded.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from wlstme.cluster import ranks
from wlstme.training import cuda_graph
from wlstme.training.muon import Muon, suits_muon
from wlstme.training.settings import NetworkSettings

ALIGNMENT = 16
"""Each weight starts at a multiple of this many values, as the fastest kernels need."""


class FlatOptimizer(torch.optim.Optimizer):
    """Makes the weights of a network, their gradients and their moving `average` views of three
    flat tensors. Gradients add up in `sums`, which ends with the summed loss and its count."""

    def __init__(
        self,
        network: nn.Module,
        average: nn.Module,
        settings: NetworkSettings,
        clip_norm: float,
        mixed: bool,
    ) -> None:
        adam, everything = settings.optimiser == "adamw", list(network.parameters())
        by_shape = [[w for w in everything if (w.ndim > 1) == wide] for wide in (True, False)]
        self.layers = by_shape if adam else [everything]
        """The weights of each parameter group. AdamW decays the first."""
        groups = [[w for w in group if w.requires_grad] for group in self.layers]
        self.weights, self.clip_norm = [w for group in groups for w in group], clip_norm
        twins = dict(zip(everything, average.parameters(), strict=True))
        self.flat = _flatten(self.weights)
        self.average = _flatten([twins[w] for w in self.weights])
        self.sums = self.flat.new_zeros(len(self.flat) + 2)
        self.gradient, self.totals = self.sums[:-2], self.sums[-2:]
        self._views = _views(self.flat, self.weights), _views(self.gradient, self.weights)
        self.reclaim()
        sizes = [sum(map(_room, group)) for group in groups]
        self.parts = [nn.Parameter(part) for part in self.flat.split(sizes)]
        for part, gradient in zip(self.parts, self.gradient.split(sizes), strict=True):
            part.grad = gradient
        # The rate and the average's share are tensors, so that a recording reads them anew.
        self.share, rate = self.flat.new_zeros(()), self.flat.new_zeros(())
        options: dict[str, Any] = {"lr": rate, "capturable": self.flat.is_cuda}
        self.inner: torch.optim.Optimizer
        if adam:
            decays = zip(self.parts, (settings.weight_decay or 0.0, 0.0), strict=True)
            decayed = [{"params": [part], "weight_decay": decay} for part, decay in decays]
            self.inner = torch.optim.AdamW(decayed, betas=(0.9, 0.98), fused=True, **options)
        else:
            self.inner = torch.optim.RMSprop(self.parts, alpha=0.9, foreach=True, **options)
        super().__init__(self.inner.param_groups, self.inner.defaults)
        self.muon = None
        if settings.muon:
            names = {weight: name for name, weight in network.named_parameters()}
            places = _views(torch.arange(len(self.flat), device=self.flat.device), self.weights)
            chosen = zip(self.weights, places, strict=True)
            self.muon = Muon([at for w, at in chosen if suits_muon(names[w], w)], mixed)
        self._replay: cuda_graph.Work | None = None
        self._may_record = cuda_graph.can_record(self.flat.device)

    def reclaim(self, with_values: bool = True) -> None:
        """Take back any weight or gradient that was given other memory, as `flatten_parameters` and
        `zero_grad` do. It would not be trained."""
        for weight, values, gradient in zip(self.weights, *self._views, strict=True):
            if weight.data_ptr() != values.data_ptr():
                weight.data = values.copy_(weight.data) if with_values else values
            if weight.grad is not gradient:
                if weight.grad is not None and with_values:
                    gradient.add_(weight.grad)
                weight.grad = gradient

    def pool(self) -> Tensor:
        """Turn this rank's sums into the mean over all ranks' targets, and give that mean loss.

        It is the step's only exchange. The count travels with the gradient, so any number of ranks
        gives the same mean, and the order of the sum is fixed, so it rounds alike after resuming.
        """
        if ranks.count() > 1:
            torch.distributed.all_reduce(self.sums)
        count = self.totals[1].clamp(min=1)
        self.gradient.div_(count)
        return self.totals[0] / count

    def schedule(self, rate: float, share: float) -> None:
        """Set the next step's learning rate, and its weights' share in the average."""
        for group in self.param_groups:
            group["lr"].fill_(rate)
        self.share.fill_(share)

    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        """Use up the gradient."""
        if closure:
            closure()
        if self._may_record and self.inner.state:  # the first step makes that state
            moments = [x for state in self.inner.state.values() for x in state.values()]
            changed = [self.flat, self.average, self.sums, *moments]
            changed += self.muon.momenta if self.muon else []
            self._replay = cuda_graph.recorded(self._update, self._update, changed, "optimiser")
            self._may_record = False
        (self._replay or self._update)()

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.sums.zero_()

    def release(self) -> None:
        """Free the recording."""
        self._replay = None

    def _update(self) -> None:
        nn.utils.clip_grad_norm_(self.parts, self.clip_norm, foreach=True)
        if self.muon:
            self.muon.step(self.flat, self.gradient, self.param_groups[0]["lr"])
        self.inner.step()
        self.average.lerp_(self.flat, self.share)
        self.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return self.inner.state_dict() | {"flat": True, "muon": self.muon and self.muon.momenta}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Only the moments are taken: the groups' options depend on the device."""
        state = state_dict["state"] if "flat" in state_dict else self._flat_state(state_dict)
        self.inner.load_state_dict(self.inner.state_dict() | {"state": state})
        self.param_groups = self.inner.param_groups
        if self.muon:
            for momentum, stored in zip(self.muon.momenta, state_dict["muon"], strict=True):
                momentum.copy_(stored)

    def _flat_state(self, stored: dict[str, Any]) -> dict[int, dict[str, Tensor]]:
        """From a state for each weight that has had a gradient, as in checkpoints of version 1."""
        example, flat = next(iter(stored["state"].values())), {}
        for number, group in enumerate(stored["param_groups"]):
            pairs = zip(self.layers[number], group["params"], strict=True)
            states = [(w, stored["state"].get(n, {})) for w, n in pairs if w.requires_grad]
            flat[number] = {"step": example["step"].clone()} | {
                name: _joined([state.get(name, torch.zeros(w.shape)) for w, state in states])
                for name in example.keys() - {"step"}
            }
        return flat


def _room(weight: Tensor) -> int:
    return -(-weight.numel() // ALIGNMENT) * ALIGNMENT


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    padded = [pad(x.detach().flatten(), (0, _room(x) - x.numel())) for x in tensors]
    return torch.cat(padded) if padded else torch.zeros(0)


def _views(flat: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([_room(weight) for weight in weights])
    return [part[: w.numel()].view(w.shape) for part, w in zip(parts, weights, strict=True)]


def _flatten(weights: Sequence[Tensor]) -> Tensor:
    """One tensor, of which the weights become views."""
    flat = _joined(weights)
    for weight, view in zip(weights, _views(flat, weights), strict=True):
        weight.data = view
    return flat
