"""Where a network's state restarts outside training, so that a forecast has finite memory.

Anchors are fixed in absolute time. A forecast is therefore the same in a test period, on any
rank, and when it is issued alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

SPAN = 2
"""Anchors lie this many warm-ups apart."""


class Piece(NamedTuple):
    """One pass from zero state at `start`, which forecasts from `first` up to `stop`."""

    start: int
    first: int
    stop: int


def pieces(first: int, stop: int, warm_up: int, restarts: np.ndarray) -> Iterator[Piece]:
    """The passes that cover the issue times from `first` up to `stop`."""
    span = SPAN * warm_up
    while first < stop:
        anchor = first // span * span
        after = int(np.searchsorted(restarts, first, side="right"))
        start = max([anchor - warm_up, *restarts[max(after - 1, 0) : after].tolist()])
        end = min([anchor + span, stop, *restarts[after : after + 1].tolist()])
        yield Piece(start, first, end)
        first = end


def reach(warm_up: int) -> int:
    """The most steps that a pass covers."""
    return (SPAN + 1) * warm_up
