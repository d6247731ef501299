"""The streams as a Lightning data module. Only this module of the package imports torch."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from pytorch_lightning import LightningDataModule

from datamodules.streams import Arrays, Streams

T = TypeVar("T")
Batch = dict[str, torch.Tensor]


class StreamLoader:
    """An epoch of batches, from whatever step training has reached.

    With `read_ahead`, a thread reads each stream's next life. For a GPU, another one assembles
    the next batch in pinned memory, so that copying it never blocks.
    """

    def __init__(
        self,
        streams: Streams,
        mine: range,
        epoch: int,
        step: Callable[[], int],
        read_ahead: bool,
        device: torch.device,
    ) -> None:
        self.streams, self.mine, self.epoch, self.step = streams, mine, epoch, step
        self.reader = ThreadPoolExecutor(1) if read_ahead else None
        self.pinner = None
        if device.type == "cuda":
            self.pinner = ThreadPoolExecutor(
                1, initializer=torch.cuda.set_device, initargs=(device,)
            )
        self._batches: Iterator[Batch] = iter(())
        self._next_step = -1

    def __len__(self) -> int:
        return self.epoch

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(self.epoch):
            if self.step() != self._next_step:
                batches = map(
                    self._tensors, self.streams.batches(self.step(), self.mine, self.reader)
                )
                self._batches = one_ahead(batches, self.pinner) if self.pinner else batches
            self._next_step = self.step() + 1
            yield next(self._batches)

    def close(self) -> None:
        """End the threads."""
        for threads in filter(None, (self.pinner, self.reader)):
            threads.shutdown(cancel_futures=True)

    def _tensors(self, arrays: Arrays) -> Batch:
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return {name: part.pin_memory() for name, part in batch.items()} if self.pinner else batch


def one_ahead(items: Iterator[T], thread: ThreadPoolExecutor) -> Iterator[T]:
    """Endless items, each made in a thread while the one before is in use."""
    coming = thread.submit(items.__next__)
    while True:
        item, coming = coming.result(), thread.submit(items.__next__)
        yield item


class StationDataModule(LightningDataModule):
    """Gives each rank its share of the streams.

    The position in the data is the trainer's step, so there is no state of its own to save.
    """

    def __init__(self, streams: Streams, epoch: int, streamed: bool = False) -> None:
        super().__init__()
        self.streams, self.epoch, self.streamed = streams, epoch, streamed
        self._loader: StreamLoader | None = None

    def train_dataloader(self) -> StreamLoader:
        trainer = self.trainer
        assert trainer is not None
        mine = self.streams.plan.share(trainer.global_rank, trainer.world_size)
        device = trainer.strategy.root_device
        read_ahead = self.streamed or device.type == "cuda"
        self._loader = StreamLoader(
            self.streams, mine, self.epoch, lambda: trainer.global_step, read_ahead, device
        )
        return self._loader

    def teardown(self, stage: str) -> None:
        if self._loader:
            self._loader.close()
