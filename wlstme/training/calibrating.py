"""Fitting a run's `Uncertainty`: thresholds on the training period, ranges on the validation one."""

from copy import copy
from dataclasses import replace

import numpy as np

from datamodules import anchors
from datamodules.splits import Period, Periods
from datamodules.station_data import StationData
from wlstme.cluster import ranks
from wlstme.evaluation import calibration
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.evaluation.thresholds import events_of
from wlstme.evaluation.uncertainty import Uncertainty, limits
from wlstme.models import Model

MOST_FORECASTS = 120_000
"""The validation sample, in stations times issue times."""
MOST_HIDDEN = 30_000
"""The sample at stations that are hidden, a share of them in each of `TURNS`."""
TURNS = 5
BLOCK_STATIONS = 24
"""Neighbours err together, so more blocks of fewer stations tell more."""
NEAR_BOUND = 0.01
"""A median within this many standard deviations of a bound sits on it."""


def fit_uncertainty(
    model: Model, data: StationData, periods: Periods, settings: EvaluationSettings
) -> Uncertainty:
    """Resolve the thresholds and calibrate the quantiles. Every rank must call it."""
    plain = Uncertainty.uncalibrated(data.schema, model.quantiles, model.threshold)
    factors = None
    if model.quantiles and settings.calibrate:
        factors = _factors(model.validated(), data, periods.validation).round(4)
    targets = {}
    for position, (name, outlook) in enumerate(plain.targets.items()):
        events = [*outlook.events, *events_of(data, periods.training, settings, name)]
        targets[name] = replace(
            outlook,
            events=list(dict.fromkeys(events)),
            factors=None if factors is None else factors[position].tolist(),
        )
    return replace(plain, targets=targets)


def _factors(model: Model, data: StationData, validation: Period) -> np.ndarray:
    """On (target, monitored or hidden, lead, quantile). Held-out stations take no part.

    Ranges for places with no monitor are set on stations that are hidden for the purpose.
    """
    warm_up = getattr(model.settings, "warm_up", None) or 24  # cut where a network restarts anyway
    spans = [
        (piece.first, piece.stop)
        for start, stop in data.issue_ranges(validation)
        for piece in anchors.pieces(start, stop, warm_up, data.restarts)
    ]
    visible = np.concatenate(data.graph.groups)
    visible = visible[~data.graph.hidden[visible]]
    monitored = _stretches(model, data, _sample(data, visible, spans, MOST_FORECASTS, 0.5))
    hidden = np.zeros_like(monitored)
    for turn in range(min(TURNS, len(visible)) if len(visible) > 1 else 0):
        chosen = visible[turn::TURNS]
        blocks = _sample(data, chosen, spans, MOST_HIDDEN // TURNS, (turn + 0.5) / TURNS)
        hidden += _stretches(model, _hiding(data, chosen), blocks)
    known, unknown = (
        np.array([calibration.factors(model.quantiles, counts) for counts in ranks.total(group)])
        for group in (monitored, hidden)
    )
    known = np.nan_to_num(known, nan=1)
    return np.stack([known, np.where(np.isnan(unknown), known, unknown)], axis=1)


def _hiding(data: StationData, stations: np.ndarray) -> StationData:
    """The same data and feature table, with more stations hidden."""
    veiled = copy(data)
    veiled.table, veiled.graph = data.table, copy(data.graph)
    veiled.graph.hidden = data.graph.hidden.copy()
    veiled.graph.hidden[stations] = True
    vars(veiled).pop("tiles", None)
    return veiled


def _sample(
    data: StationData, stations: np.ndarray, spans: list[tuple[int, int]], most: int, phase: float
) -> list[tuple[np.ndarray, int, int]]:
    """Stations and issue times of about `most` forecasts: even in time, with the stations in turn."""
    members = [group[np.isin(group, stations)] for group in data.graph.groups]
    groups = [
        part
        for group in members
        if group.size
        for part in np.array_split(group, -(-len(group) // BLOCK_STATIONS))
    ]
    forecasts = len(stations) * sum(stop - start for start, stop in spans)
    if forecasts <= most:
        return [(group, a, b) for group in members if group.size for a, b in spans]
    count = max(1, len(spans) * len(groups) * most // forecasts)
    places = ((np.arange(count) + phase) / count * len(spans)).astype(int)
    turns = (np.arange(count) + int(phase * count * TURNS)) * 7_919 % len(groups)
    chosen = [spans[place] for place in places.tolist()]
    return [(groups[turn], a, b) for turn, (a, b) in zip(turns.tolist(), chosen, strict=True)]


def _stretches(
    model: Model, data: StationData, blocks: list[tuple[np.ndarray, int, int]]
) -> np.ndarray:
    """The histograms of this rank's share of the blocks, on (target, lead, quantile, bin)."""
    schema, levels = data.schema, model.quantiles
    counts = np.zeros((len(schema.targets), len(schema.leads), len(levels), calibration.BINS))
    for stations, start, stop in blocks[ranks.rank() :: ranks.count()]:
        prediction = model.predict(data, data.graph.tile(stations), start, stop)
        assert prediction.quantiles is not None, "a model with quantile levels predicts them"
        observed = data.targets(stations, start, stop).transpose(2, 1, 3, 0)
        for position, name in enumerate(schema.targets):
            low, high = limits(schema.bounds[name])
            margin = NEAR_BOUND * schema.scales[name].std
            counts[position] += calibration.stretches(
                levels,
                prediction.point[..., position],
                prediction.quantiles[..., position, :],
                observed[position],
                (low + margin, high - margin),
            )
    return counts
