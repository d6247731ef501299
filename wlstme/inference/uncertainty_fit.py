"""Fitting a run's `Uncertainty`: thresholds on the training period, the rest on the validation one."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from datamodules.common.console import say
from datamodules.common.errors import UserError
from datamodules.derived import Derived
from datamodules.splits import Period, Periods, odd_stride
from datamodules.station_data import StationData
from wlstme import kriging
from wlstme.cluster import ranks
from wlstme.evaluation import calibration
from wlstme.evaluation.events import Event
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.evaluation.thresholds import events_of
from wlstme.evaluation.uncertainty import TargetCalibration, Uncertainty
from wlstme.inference.adaptation import adaptation_of
from wlstme.inference.blocks import Block, Blocks, Sample
from wlstme.inference.warning_fit import fit_warnings
from wlstme.models import Model, Prediction

MOST_FORECASTS = 120_000
"""The validation sample, in stations times issue times."""
MOST_HIDDEN = 30_000
"""The sample at stations that are hidden, a share of them in each of `FOLDS`."""
FOLDS = 5
FEWEST_DAYS = 20
"""Fewer days of weather runs are too few to calibrate on alone."""
RUNS_SAMPLE, COVERED = 40, 0.8
"""Weather runs are thin if, at about so many issue times, they cover less of the leads."""
FULL_LEADS = 48
"""With more leads, the samples have fewer issue times in proportion, down to a quarter."""
MOSTLY = 0.5
"""A target with a larger share of zeros gets a chance of more than 0."""
SHARES = (0, 0.25, 0.5, 0.75, 1)
"""The shares of kriging that are tried."""


def fit_uncertainty(
    model: Model,
    data: StationData,
    periods: Periods,
    settings: EvaluationSettings,
    derived: Mapping[str, Derived],
) -> Uncertainty:
    """Resolve the thresholds, calibrate the quantiles and weigh kriging. Every rank must call it."""
    plain = Uncertainty.uncalibrated(data.schema, model.quantiles, model.threshold)
    adaptation = adaptation_of(model, periods) if settings.calibrate and settings.adapt else None
    model, factors, shares = model.validated(), None, np.zeros(len(plain.targets))
    calibrates = model.quantiles and settings.calibrate
    curves: dict[str, list[list[float]] | None] = {}
    period = _as_in_service(data, periods.validation)
    _note_thin_runs(model, data, Period.of(*period.ranges, *periods.test.ranges))
    blocks = _blocks(model, data, _visible(data), period, MOST_FORECASTS, 0.5)
    sample = Sample(model, data, [] if model.forecast_seconds else blocks)
    if (calibrates or kriging.applies(model)) and not model.forecast_seconds:
        shares, hidden = _at_sites(model, data, period)
        if calibrates:
            monitored, curves = _at_stations(sample)
            factors = _factors(model.quantiles, monitored, hidden).round(4)
    targets = {}
    for position, (name, own) in enumerate(plain.targets.items()):
        events = [*own.events, *events_of(data, periods.training, settings, name)]
        events += [Event("above", 0.0)] if curves.get(name) else []
        targets[name] = replace(
            own,
            events=list(dict.fromkeys(events)),
            factors=None if factors is None else factors[position].tolist(),
            kriged=float(shares[position]),
            occurrence=curves.get(name),
        )
    for name, definition in derived.items():
        definition.check(name, data.schema.clock, data.schema.horizon)
        if len(plain.levels) == 1:
            raise UserError("data.derived needs at least two levels in model.quantiles, or none.")
        events = list(dict.fromkeys(events_of(data, periods.training, settings, name, definition)))
        targets[name] = TargetCalibration(
            data.schema.bounds[definition.of], events, derived=definition
        )
    stood_in = observed_future(model, data, period.ranges[0][0])
    found = replace(plain, targets=targets, observed_future=stood_in, adaptation=adaptation)
    return fit_warnings(found, sample, settings.calibrate, settings.warn_at)


def observed_future(model: Model, data: StationData, issue: int) -> list[str]:
    """The `future` inputs that the model reads, at this issue step, from no issued forecast."""
    ahead = [name for name in data.schema.future if name in model.inputs and data.schema.horizon]
    return [name for name in ahead if data.source.first_run(name) > issue]


def _as_in_service(data: StationData, validation: Period) -> Period:
    """The part of a period that has weather runs, if they begin within it and last long enough."""
    schema, (start, stop) = data.schema, validation.ranges[0]
    latest = stop - schema.horizon - FEWEST_DAYS * schema.clock.per_day
    firsts = [first for name in schema.future if (first := data.source.first_run(name)) <= latest]
    return Period.of((int(max([start, *firsts])), stop))


def _note_thin_runs(model: Model, data: StationData, period: Period) -> None:
    """Runs that have stopped, or are shorter than the horizon, would pass for a poor model."""
    source, horizon = data.source, data.schema.horizon
    steps = np.concatenate([np.arange(start, stop - horizon) for start, stop in period.ranges])
    issues = steps[:: odd_stride(len(steps) / RUNS_SAMPLE, data.schema.clock.per_day)]
    for name in data.schema.runs if ranks.rank() == 0 and issues.size else ():
        ahead = (source.read_ahead(name, issue, issue + 1, horizon)[:, 0] for issue in issues)
        covered = np.mean([np.isfinite(one[:, data.schema.leads]).any(axis=0) for one in ahead])
        if covered < COVERED and name in model.inputs:
            say(
                f"The weather runs of {name} cover {covered:.0%} of the leads in validation and "
                "test. Add the missing runs, or shorten data.horizon."
            )


def _factors(levels: list[float], monitored: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """On (target, monitored or hidden, lead, quantile), from the histograms of each."""
    known, unknown = (
        np.array([calibration.factors(levels, counts) for counts in group])
        for group in (monitored, hidden)
    )
    known = np.nan_to_num(known, nan=1)
    return np.stack([known, np.where(np.isnan(unknown), known, unknown)], axis=1)


def _at_stations(sample: Sample) -> tuple[np.ndarray, dict[str, list[list[float]] | None]]:
    """The histograms at monitored stations, and the occurrence curves of intermittent targets."""
    model, data = sample.model, sample.data
    schema, counts = data.schema, _no_stretches(model)
    sums = {
        name: np.zeros((3, len(calibration.AMOUNTS)))
        for name, zeros in schema.zeros.items()
        if zeros > MOSTLY and schema.bounds[name][0] == 0 and model.quantiles[1:]
    }
    for (stations, start, stop), prediction in sample:
        observed = data.targets(stations, start, stop)
        counts += _stretches(model, prediction, observed)
        for name in sums:
            assert prediction.quantiles is not None
            at = schema.targets.index(name)
            sums[name] += calibration.occurrences(
                prediction.quantiles[..., at, :],
                observed[:, :, at].transpose(1, 2, 0),
                schema.scales[name].std,
            )
    curves = {name: calibration.occurrence_curve(ranks.total(own)) for name, own in sums.items()}
    return ranks.total(counts), curves


def _at_sites(model: Model, data: StationData, period: Period) -> tuple[np.ndarray, np.ndarray]:
    """Each target's best share of kriging, and its histograms, at stations hidden for the purpose."""
    visible, targets = _visible(data), np.arange(len(data.schema.targets))
    shares = np.array(SHARES if kriging.applies(model) else [0], np.float32)
    power = 1 if model.loss == "mae" else 2
    errors = np.zeros((len(shares), len(targets)))
    counts = np.array([_no_stretches(model)] * len(shares))
    has_sites = len(visible) > 1 and (data.graph.hidden.any() or not model.why_no_sites)
    for fold in range(min(FOLDS, len(visible)) if has_sites else 0):
        chosen, phase = visible[fold::FOLDS], (fold + 0.5) / FOLDS
        masked = _hiding(data, chosen)
        blocks = _blocks(model, data, chosen, period, MOST_HIDDEN // FOLDS, phase)
        for (stations, start, stop), own in Sample(model, masked, blocks):
            tile, observed = masked.graph.tile(stations), data.targets(stations, start, stop)
            shifts = kriging.shifts(model, masked, tile, start, own.point) if shares.any() else 0
            for number, share in enumerate(shares):
                moved = kriging.moved(model, own, share * shifts) if share else own
                missed = np.abs(moved.point - observed.transpose(1, 3, 0, 2)) ** power
                errors[number] += np.nansum(missed, axis=(0, 1, 2), dtype=float)
                counts[number] += _stretches(model, moved, observed)
    best = ranks.total(errors).argmin(axis=0)
    return shares[best], ranks.total(counts[best, targets])


def _visible(data: StationData) -> np.ndarray:
    """The stations tile by tile. Held-out ones take no part."""
    stations = np.concatenate(data.graph.groups)
    return stations[~data.graph.hidden[stations]]


def _hiding(data: StationData, stations: np.ndarray) -> StationData:
    """The same data and feature table, with more stations hidden."""
    masked = copy(data)
    masked.table, masked.graph = data.table, copy(data.graph)
    masked.graph.hidden = data.graph.hidden.copy()
    masked.graph.hidden[stations] = True
    vars(masked).pop("tiles", None)
    return masked


def _blocks(
    model: Model, data: StationData, stations: np.ndarray, period: Period, most: int, phase: float
) -> list[Block]:
    """Blocks with about `most` forecasts in all."""
    blocks = Blocks(model, data, period, stations)
    most = int(most * np.clip(FULL_LEADS / len(data.schema.leads), 0.25, 1))
    return blocks.sample(blocks.holding(most), phase)


def _no_stretches(model: Model) -> np.ndarray:
    schema = model.schema
    return np.zeros(
        (len(schema.targets), len(schema.leads), len(model.quantiles), calibration.BINS)
    )


def _stretches(model: Model, prediction: Prediction, observed: np.ndarray) -> np.ndarray:
    """Histograms on (target, lead, quantile, bin). `observed` is as from `StationData.targets`."""
    schema, counts = model.schema, _no_stretches(model)
    for position, name in enumerate(schema.targets if model.quantiles else []):
        assert prediction.quantiles is not None, "a model with quantile levels predicts them"
        calibration.add_stretches(
            counts[position],
            model.quantiles,
            prediction.point[..., position],
            prediction.quantiles[..., position, :],
            observed[:, :, position].transpose(1, 2, 0),
            calibration.inner(schema, name),
            np.arange(len(schema.leads)),
        )
    return counts
