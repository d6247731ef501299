"""Thresholds that are given as percentiles of the training period."""

from collections.abc import Iterator

import numpy as np

from datamodules.splits import Period
from datamodules.station_data import StationData
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.evaluation.uncertainty import Event

SLAB_VALUES = 4_000_000
MOST_VALUES = 4_000_000
"""The sample that a training percentile is taken from."""


def slabs(data: StationData, period: Period) -> Iterator[tuple[int, int]]:
    """The period in ranges of steps that are cheap to read for all stations."""
    length = max(1, SLAB_VALUES // len(data.graph.ids))
    for start, stop in period.ranges:
        yield from ((first, min(first + length, stop)) for first in range(start, stop, length))


def events_of(
    data: StationData, training: Period, settings: EvaluationSettings, target: str
) -> list[Event]:
    """The events that the settings ask for, with percentiles turned into values."""
    events, values = [], None
    for side in ("above", "below"):
        for limit in settings.of(side, target) or []:
            if isinstance(limit, str):
                values = _training_values(data, training, target) if values is None else values
                limit = f"{np.percentile(values, float(limit.removesuffix('%'))):.5g}"
            events.append(Event(side, float(limit)))
    return events


def _training_values(data: StationData, training: Period, target: str) -> np.ndarray:
    cells = len(data.graph.ids) * sum(stop - start for start, stop in training.ranges)
    random, parts = np.random.default_rng(0), []
    for start, stop in slabs(data, training):
        values = data.source.read(target, start, stop)[~data.graph.hidden]
        values = values[~np.isnan(values)]
        size = -(-len(values) * MOST_VALUES // cells)
        parts.append(values if size >= len(values) else random.choice(values, size))
    return np.concatenate(parts)
