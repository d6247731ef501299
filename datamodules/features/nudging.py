"""Weather runs that set out from what is observed.

A run is off at the issue time too. A model that learned from observed weather would take the jump
from the last observation to the run's first lead for a real change.
"""

import numpy as np

from datamodules.schema import Schema
from datamodules.store.source import Source

FADE_SECONDS = 6 * 3_600
"""A run's present error is taken to fall by a factor of e in this time."""


def ahead(
    schema: Schema, source: Source, name: str, start: int, stop: int, stations: np.ndarray
) -> np.ndarray:
    """`Source.read_ahead` up to the horizon, nudged if the schema says so."""
    values = source.read_ahead(name, start, stop, schema.horizon, stations)
    runs, scale = source.runs_of(name), schema.scales[name]
    # The errors of rain and sunshine do not last, and must not be carried into a dry hour or night.
    if not schema.features.nudge or runs in (None, name) or scale.skewed or scale.lowest == 0:
        return values
    error = np.nan_to_num(values[..., :1] - source.read_ahead(runs, start, stop, 0, stations))
    left = np.exp(-np.arange(schema.horizon + 1, dtype="f4") * schema.clock.duration / FADE_SECONDS)
    left[0] = 0  # it is the observation already
    return values + error * left
