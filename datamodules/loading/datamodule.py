"""The streams as a Lightning data module. Only this module of the package imports torch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from datamodules.anchors import Piece
from datamodules.common.parallel import thread_count
from datamodules.graph import Tile
from datamodules.loading.indexed import SlottedStreams
from datamodules.loading.passes import Passes
from datamodules.loading.streams import Arrays, Streams
from datamodules.station_data import StationData
from datamodules.tables import ResidentTable

Batch = dict[str, torch.Tensor]
Pass = tuple[StationData, Tile, Piece]
READERS = 8
"""The most threads that read ahead for a GPU."""


class Loader:
    """A number of batches, made as they are asked for. A `DataLoader`'s workers would each need
    the data, and take longer to hand a batch over than it takes to make."""

    def __init__(self, count: int, batch: Callable[[int], Batch]) -> None:
        self.count, self.batch = count, batch

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return map(self.batch, range(self.count))


class StationDataModule(LightningDataModule):
    """Gives each rank its share of the training streams, and of the validation and test passes.

    The streams run on from epoch to epoch, and `epoch` gives the next one's number of batches.
    """

    def __init__(
        self,
        streams: Streams,
        epoch: Callable[[], int],
        passes: Passes,
        validation: Sequence[Pass] = (),
        test: Sequence[Pass] = (),
    ) -> None:
        super().__init__()
        self.streams, self.epoch, self.passes = streams, epoch, passes
        self.data, self.validation, self.test = streams.data, validation, test
        self.position = 0
        """The training batches so far, from which all later ones follow."""
        self._batches: Iterator[Arrays] | None = None
        self._reader: ThreadPoolExecutor | None = None
        self._held: Batch = {}

    def train_dataloader(self) -> Loader:
        return Loader(self.epoch(), self._next_batch)

    def val_dataloader(self) -> Loader:
        return self._loader(self.validation)

    def test_dataloader(self) -> Loader:
        return self._loader(self.test)

    def gather(self, batch: Batch) -> Batch:
        """The windows and targets of a training batch, once it is on the device."""
        return self.streams.gather(batch, self._held)

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.position, self._batches = state_dict["position"], None

    def setup(self, stage: str) -> None:
        if stage == "fit":  # whatever was drawn for a look must not change what is learned
            self.load_state_dict({"position": 0})

    def teardown(self, stage: str) -> None:
        if self._reader:
            self._reader.shutdown(cancel_futures=True)
        self._batches, self._reader, self._held = None, None, {}

    @property
    def _place(self) -> tuple[int, int, torch.device]:
        """The rank, the number of ranks and the device."""
        if (trainer := self.trainer) is None:
            return 0, 1, torch.device("cpu")
        return trainer.global_rank, trainer.world_size, trainer.strategy.root_device

    def _loader(self, passes: Sequence[Pass]) -> Loader:
        """All ranks get as many batches, so that none waits in vain. Spare ones are not scored."""
        rank, ranks, _ = self._place

        def batch(number: int) -> Batch:
            place = number * ranks + rank
            arrays = self.passes.batch(*passes[place % len(passes)])
            arrays["scored"] = arrays["scored"] & (place < len(passes))
            return {name: torch.tensor(array) for name, array in arrays.items()}

        return Loader(-(-len(passes) // ranks), batch)

    def _next_batch(self, _: int) -> Batch:
        if self._batches is None:
            self._batches = self._start()
        arrays, device = next(self._batches), self._place[2]
        self.position += 1
        for refill in arrays.pop("refills", ()):
            while refill:
                name, (first, values) = refill.popitem()
                self._held[name][first : first + len(values)] = values.to(device, non_blocking=True)
        return {name: _staged(array, device) for name, array in arrays.items()}

    def _start(self) -> Iterator[Arrays]:
        streams, (rank, ranks, device) = self.streams, self._place
        self._held = joined(streams.blocks(), device)
        if slotted := isinstance(streams, SlottedStreams):
            streams.stage = partial(_staged, device=device)
        on_disk = not (self._held or isinstance(self.data.table, ResidentTable))
        if slotted and device.type == "cuda":
            use_gpu = partial(torch.cuda.set_device, device)  # or pinning would wake GPU 0
            self._reader = ThreadPoolExecutor(thread_count(READERS), initializer=use_gpu)
        elif on_disk:
            self._reader = ThreadPoolExecutor(1)
        return streams.batches(self.position, streams.plan.share(rank, ranks), self._reader)


def joined(blocks: Iterator[Arrays], device: torch.device) -> Batch:
    """The blocks' arrays on a device, joined by name along their first axis."""
    parts = defaultdict(list)
    for block in blocks:
        for name, array in block.items():
            parts[name].append(torch.tensor(array, device=device))
    return {n: torch.cat(parts.pop(n)) if parts[n][1:] else parts[n][0] for n in list(parts)}


def _staged(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """For a GPU it is pinned, so that copying it never blocks."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor
