"""A check from outside that a forecast depends on nothing but what is known at its issue time.

It needs a few small forecasts on made-up data, and no knowledge of how the model works.
"""

import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from datamodules.anchors import Piece
from datamodules.common.errors import UserError
from datamodules.graph import Tile
from datamodules.station_data import StationData, source_for
from wlstme.models import Model
from wlstme.stream_model import StreamModel

STATIONS, TIMES = 4, 5
TOLERANCE = 2e-4
"""In standard deviations. Rounding in float32 stays a hundred times below it."""
WINDOW_CONTRACT = "subclass wlstme.nn.window.WindowNetwork instead (docs/own-models.md)"
STEADY = "Draw random numbers only in training mode, and keep nothing from one call to the next."
ADVICE = {
    "plain": {
        "later": "predict() may read each variable only up to the issue time, and `future` ones "
        "up to the horizon.",
        "times": "predict() must treat each issue time by itself.",
        "stations": "Read other stations through data.graph, not by who else is in the tile.",
    },
    "stream": {
        "later": "A stream network forecasts at every step of its inputs, so it must be causal "
        "in time: pad convolutions on the left only, mask attention, use no bidirectional layer "
        "or statistic over time, and read `future` through `lead_index`. To look both ways within "
        f"a window of the past, {WINDOW_CONTRACT}.",
        "times": "A stream network must treat each issue time by itself, apart from its state. "
        f"To read a fixed window, {WINDOW_CONTRACT}.",
        "stations": "A stream network's batch holds any stations at any times, so its rows must "
        "not mix; neighbours' inputs are in `nodes`. For attention over stations, messages on "
        f"hidden states or a learned adjacency, {WINDOW_CONTRACT}.",
    },
    "window": dict.fromkeys(
        ["later", "times", "stations"],
        "A window network's batch holds separate issue times, so it must not mix them. Check "
        "`batch_first`, reshapes, and statistics over the batch.",
    ),
}


def require_isolation(model: Model, example: StationData) -> None:
    """Refuse a model whose forecasts change with later inputs, with other streams, or with the
    stations and times that are asked for along with them. `example` must be free to copy."""
    name, advice = model.settings.name, ADVICE.get(model.runtime, {})
    try:
        for cause, kind, found, expected in _trials(model, example):
            if (change := _change(model, found, expected)) > TOLERANCE:
                way_out = advice.get(kind, STEADY)
                raise UserError(
                    f"model: {name} is refused, as its forecasts change {cause} (by {change:.2g} "
                    f"standard deviations), so its scores would not hold in real use. {way_out}"
                )
    except (IndexError, RuntimeError) as error:
        if model.runtime != "stream" or not _is_out_of_range(error):
            raise
        place = traceback.extract_tb(error.__traceback__)[-1].name
        raise UserError(
            f"model: {name} is refused, as it reads a station that is not in its batch "
            f"({type(error).__name__} in {place}). `edge_index` points into `nodes`, and a neighbour "
            f"outside the tile has no hidden state. For messages on hidden states, {WINDOW_CONTRACT}."
        ) from error


def _is_out_of_range(error: Exception) -> bool:
    """Torch's scatter and gather raise a RuntimeError where indexing raises an IndexError."""
    return isinstance(error, IndexError) or "out of bounds" in str(error)


def _trials(model: Model, data: StationData) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Each cause and its kind, with two sets of forecasts that must agree."""
    stations = np.arange(min(STATIONS, len(model.schema.stations.ids)))
    tile = data.graph.tile(stations)
    start, stop = span = _longest_pass(model, data)
    usual = _forecasts(model, data, tile, *span)
    yield "from one call to the next", "chance", _forecasts(model, data, tile, *span), usual
    for kept in (1, 2):  # a state may restart after one of these times, but not after both
        found = _forecasts(model, _changed_from(data, start + kept), tile, *span)
        yield "with inputs from after the issue time", "later", found[:kept], usual[:kept]
    some = stations[::-2]
    found = _forecasts(model, data, data.graph.tile(some), *span)
    yield "with the grouping of stations", "stations", found, usual[:, :, some]
    for time in (start + 2, stop - 1):
        found = _forecasts(model, data, tile, time, time + 1)
        yield "with the other issue times in a batch", "times", found, usual[[time - start]]
    if isinstance(model, StreamModel) and model.distributed and model.runtime == "stream":
        yield "with the other streams in a batch", "stations", *_streams(model, data, tile)


def _longest_pass(model: Model, data: StationData) -> tuple[int, int]:
    """The most issue times that scoring gives it at once. In fewer, padding could hide a leak."""
    start = stop = model.history
    if isinstance(model, StreamModel):
        last = data.source.stop - model.schema.horizon - TIMES
        pieces = model.passes.pieces(data, len(data.graph.groups[0]), start, last)
        _, start, stop = max(pieces, key=lambda piece: piece.stop - piece.first)
    return start, max(stop, start + TIMES)


def _forecasts(model: Model, data: StationData, tile: Tile, start: int, stop: int) -> np.ndarray:
    """All that it predicts, on (issue time, lead, station, target, output)."""
    parts = [p for p in vars(model.predict(data, tile, start, stop)).values() if p is not None]
    return np.concatenate([part.reshape(*part.shape[:4], -1) for part in parts], axis=-1)


def _changed_from(data: StationData, step: int) -> StationData:
    """The data with other values from `step` on, or a horizon later for `future` variables."""
    schema, dataset = data.schema, data.source.dataset.copy(deep=True)
    for name in schema.variables:
        first = step + schema.horizon * (name in schema.future) - data.source.start
        scale, later = schema.scales[name], {"time": slice(first, None)}
        dataset[name][later] = (dataset[name][later] + 2 * scale.std).fillna(scale.mean)
    table: Any = type(data.table)
    return StationData(schema, source_for(schema, dataset), data.graph.hidden, table)


def _streams(model: StreamModel, data: StationData, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    """Two streams' forecasts in one batch, and each alone. Only training batches hold several."""
    batches = [
        model.passes.inputs(data, tile, Piece(first, first, first + TIMES))
        for first in (model.history, model.history + 2 * TIMES + 1)
    ]
    both = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    together = model.run_window(both | {"lead_index": batches[0]["lead_index"]})
    alone = np.concatenate([model.run_window(batch) for batch in batches])
    return together.transpose(1, 4, 0, 3, 2), alone.transpose(1, 4, 0, 3, 2)


def _change(model: Model, found: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference. Forecasts that are not finite are left for scoring to refuse."""
    scales = [model.schema.scales[name] for name in model.schema.targets]
    spread = np.array([scale.local or scale.std or 1 for scale in scales])[:, None]
    with np.errstate(invalid="ignore"):
        change = np.abs(found - expected) / np.maximum(spread, 0.1 * np.abs(expected))
    return float(change.max(where=np.isfinite(change), initial=0))
