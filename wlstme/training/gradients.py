"""A batch's loss and gradient: the same code on any device and any number of ranks."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from datamodules.loading.datamodule import Batch, StationDataModule
from wlstme.nn.forecaster import Forecaster
from wlstme.nn.losses import Objective, masked
from wlstme.nn.preparation import true_level
from wlstme.training import cuda_graph
from wlstme.training.optimizer import FlatOptimizer
from wlstme.training.precision import RecurrentInBfloat16

Backward = Callable[[Tensor], None]
MOST_VALUES = 500_000
"""Members times targets in a batch. Each holds a kilobyte until its gradient is known, so beyond
this the members learn in turn."""


class Gradients:
    """Adds a batch's summed loss, its gradient and its count to the optimiser's `sums`, and
    advances the batch's `state` in place. All that varies by step is in the batch.

    With `record`, the first batch is recorded: later ones must have its shapes.
    """

    def __init__(
        self,
        forecaster: Forecaster,
        objective: Objective,
        datamodule: StationDataModule,
        optimizer: FlatOptimizer,
        *,
        mixed: bool,
        record: bool,
    ) -> None:
        self.forecaster, self.objective, self.optimizer = forecaster, objective, optimizer
        self.datamodule, self.device, self.mixed = datamodule, forecaster.device, mixed
        # Attributes, such as height, explain a hidden station's offset. Without them, nothing does.
        self.true_level = bool(datamodule.streams.plan.hide) and not datamodule.data.schema.static
        self._may_record = record
        self._replay: cuda_graph.Work | None = None
        self._inputs: Batch = {}

    def add(self, batch: Batch, backward: Backward) -> None:
        """A replay does not call `backward`."""
        if self._may_record:
            self._record(batch)
        if self._replay:
            for name, recorded in self._inputs.items():
                recorded.copy_(batch[name], non_blocking=True)
            self._replay()
            batch["state"].copy_(self._inputs["state"])
        else:
            moved = {name: x.to(self.device, non_blocking=True) for name, x in batch.items()}
            self._step(moved, backward)

    def _record(self, example: Batch) -> None:
        self._may_record = False
        self._inputs = {name: x.to(self.device, copy=True) for name, x in example.items()}
        changed = [self.optimizer.gradient, *self.optimizer.totals, self._inputs["state"]]
        plain = partial(self._step, self._inputs, Tensor.backward)
        works = {"network": plain}
        if len(self.forecaster.members) > 1:  # one alone leaves much of a GPU idle
            works = {"members side by side": partial(plain, side_by_side=True)} | works
        for name, work in works.items():
            self._replay = self._replay or cuda_graph.recorded(work, plain, changed, name)
            # Recording runs no kernel, so what a broken one has moved holds no values.
            self.optimizer.reclaim(with_values=False)

    def _step(self, batch: Batch, backward: Backward, side_by_side: bool = False) -> None:
        batch, count, losses = self.datamodule.gather(batch), len(self.forecaster.members), []
        targets, weights = masked(batch["targets"], batch["scored"])
        batch = batch | {"targets": targets, "weights": weights}

        def learn(number: int) -> None:
            own = {"state": batch["state"].chunk(count, -1)[number]}
            losses.append(self._learn(self.forecaster.alone(number), batch | own, backward, count))

        if side_by_side:
            cuda_graph.side_by_side([partial(learn, number) for number in range(count)])
        elif count > 1 and count * targets.numel() > MOST_VALUES:
            for number in range(count):
                learn(number)
        else:
            losses.append(self._learn(self.forecaster, batch, backward, 1))
        self.optimizer.reclaim()
        self.optimizer.totals.add_(torch.stack([torch.stack(losses).sum(), weights.sum()]))

    def _learn(
        self, forecaster: Forecaster, batch: Batch, backward: Backward, among: int
    ) -> Tensor:
        """The summed loss of a forecaster that is one `among` so many."""
        state, spread_at = batch["state"] * batch["carry"][:, None, None], batch["spread_at"]
        # Autocast keeps its copies of the weights until it is left, so it must not span two steps.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            with RecurrentInBfloat16() if self.device.type == "cuda" else nullcontext():
                scaled, after = forecaster.advance(batch, state.flatten(0, 1), spread_at)
            if self.true_level:
                level = true_level(batch, forecaster.sizes.layout, scaled.level)
                scaled = scaled._replace(level=level)
            scored = batch["targets"], batch["weights"], batch["stations"].flatten()
            loss = self.objective(scaled, forecaster.units, *scored, spread_at) / among
        backward(loss)
        batch["state"].copy_(after.view(state.shape))
        return loss.detach()
