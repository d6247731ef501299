"""From a `data` config and its store to resolved settings and a schema."""

import hashlib
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from datamodules import splits
from datamodules.common.errors import UserError, listing, suggestion
from datamodules.config import CANDIDATES, MAX_HORIZON, MAX_VARIABLES, DataConfig, FeatureSettings
from datamodules.schema import Schema, Stations
from datamodules.schema.bounds import evident_bounds, is_temperature, refuse_direction
from datamodules.schema.holidays import holiday_dates
from datamodules.schema.scaling import Scale
from datamodules.schema.shifts import ShiftLimits, explained, shift_windows, weather_slopes
from datamodules.schema.statistics import Moments, collect_statistics, observed_times
from datamodules.store.clock import DAY, Clock
from datamodules.store.opening import open_store
from datamodules.store.source import Source

DEFAULT_WIND = ("wind_u", "wind_v")
SAMPLE_STATIONS, SAMPLE_STEPS = 64, 20_000
"""Of the training values from which bounds and the limits of shifts are judged."""


def resolve(config: DataConfig) -> DataConfig:
    """Check a config against its store, and fill in all that depends on the store."""
    stations = sorted(set(config.stations or [])) or None
    source = Source(open_store(config.store), stations, codes=config.missing)
    for position in np.flatnonzero(source.columns < 0):
        station = source.stations[position]
        hint = suggestion(station, source.dataset.indexes["station"])
        raise UserError(f"data.stations: the store has no station '{station}'. {hint}")
    source.require(config.targets, "targets")
    past, future = list(config.past or []), list(config.future or [])
    if config.past is None and config.future is None:
        past = [name for name in source.measured() if name not in config.targets][:MAX_VARIABLES]
    source.require([n for n in config.wind or [] if n not in future], "wind")
    past += [n for n in config.wind or [] if n not in [*config.targets, *past, *future]]
    for role, names in {"past": past, "future": future, "static": config.static}.items():
        source.require(names, role)
    inputs = [*(config.targets if config.target_history else []), *past, *future]
    if not inputs and not config.static:
        raise UserError(
            "data: with target_history false, list inputs under past, future or static."
        )
    for name in set(config.repair) - set(inputs):
        raise UserError(f"data.repair: {name} is not an input. {suggestion(name, inputs)}")
    observed = source.start + np.flatnonzero(observed_times(source, config.targets))
    if not observed.size:
        raise UserError(f"data.targets: the store has no value of {listing(config.targets)}.")
    horizon = usual_horizon(source.clock)
    for name, derived in config.derived.items():
        derived.check(name, source.clock, MAX_HORIZON if config.horizon is None else config.horizon)
        horizon = min(max(horizon, derived.horizon(source.clock)), MAX_HORIZON)
    horizon = horizon if config.horizon is None else config.horizon
    split = splits.resolve(config.split, source.clock, observed, config.test_store is not None)
    periods = splits.periods_of(split, source.clock)
    for name, period in vars(periods).items():
        reach = 0 if horizon == 0 else -1 if name == "test" else -horizon
        usable = period.contains(observed) & period.contains(observed + reach, -reach)
        if not usable.any() and not (name == "test" and config.test_store):
            raise UserError(
                f"data.split: the {name} period ({period.describe(source.clock)}) has no observed "
                f"target to forecast at horizon {horizon}. Move the split or shorten the horizon."
            )
    if config.past is None and config.future is None:
        past = [name for name in past if _observed_in(source, name, periods.training)]
    some = np.arange(len(source.stations))[:: -(-len(source.stations) // SAMPLE_STATIONS)]
    for name in config.targets:
        units = str(source.dataset[name].attrs.get("units", ""))
        refuse_direction(name, units, _sample(source, name, periods.training, some))
    has_wind = set(DEFAULT_WIND) <= {*past, *future}
    resolved = {
        "past": past,
        "future": future,
        "horizon": horizon,
        "split": split,
        "wind": config.wind or (DEFAULT_WIND if has_wind else None),
        "hold_out": _held_out(config.hold_out, source.stations),
    }
    return config.model_copy(update=resolved)


def usual_horizon(clock: Clock) -> int:
    """A day's worth of steps."""
    return min(clock.per_day, 48)


def open_source(config: DataConfig, stations: list[str] | None = None) -> Source:
    """The store of a resolved config, from its split's start to its end."""
    whole = Source(open_store(config.store))
    stations = stations or sorted(set(config.stations or [])) or None
    return Source(
        whole.dataset,
        stations,
        splits.span_of(config.split, whole.clock),
        config.delay_seconds,
        config.missing,
    )


def fit_schema(config: DataConfig, features: FeatureSettings, source: Source) -> Schema:
    """Survey the source. Every statistic comes from the training period and visible stations."""
    assert config.horizon is not None, "resolve the config first"
    features = features.for_data(config)
    past, future = config.past or [], config.future or []
    training = splits.periods_of(config.split, source.clock).training
    moments, values_digest = collect_statistics(
        source, [*config.targets, *past, *future], training, config.horizon
    )
    visible = ~np.isin(source.stations, config.hold_out)
    scales = {}
    for name, found in moments.items():
        if not found.sums[0, visible].any():
            raise UserError(
                f"{name} has no value in the training period ({training.describe(source.clock)}). "
                "Leave it out, or move data.split."
            )
        units = str(source.dataset[name].attrs.get("units", ""))
        logarithm = features.logarithm and not is_temperature(name, units)
        levelled = features.level and name in config.targets
        scales[name] = Scale.fit(found, visible, logarithm, levelled, units)
        if not config.target_history:  # nothing else would tell a flood from a wet day
            scales[name] = scales[name].unclipped()
    if config.wind:  # one scale and no centring, so that directions survive
        speed = float(
            np.sqrt(np.mean([scales[n].mean ** 2 + scales[n].std ** 2 for n in config.wind]))
        )
        scales |= {
            n: replace(scales[n], mean=0.0, std=speed, skewed=False, local=0.0) for n in config.wind
        }
    stations = _stations(config, features, source, moments, visible)
    edges = None
    if config.edges and features.neighbours:
        from datamodules.schema.edges import read_edges  # the table readers are slow to import

        edges = read_edges(config.edges, stations.ids, source.dataset.indexes["station"])
    offered = (
        int(np.bincount(edges.target).max()) if edges else _neighbours_offered(stations, features)
    )
    places = (stations.ids, stations.lat, stations.lon, stations.attributes, source.clock)
    days = sum(stop - start for start, stop in training.ranges) * source.clock.duration / DAY
    trained = np.flatnonzero(stations.trained)
    chosen = trained[:: -(-len(trained) // SAMPLE_STATIONS)]
    read = cache(partial(_sample, source, training=training, stations=chosen))
    samples = {name: read(name) for name in config.targets}
    schema = Schema(
        clock=source.clock,
        horizon=config.horizon,
        targets=config.targets,
        past=past,
        future=future,
        static=config.static,
        runs=[name for name in future if source.is_run(name)],
        wind=list(config.wind or []),
        repair=config.repair,
        delay=config.delay_seconds,
        target_history=config.target_history,
        seasonal=days >= 1.9 * 365,
        scales=scales,
        bounds={
            n: list(config.bounds.get(n) or evident_bounds(n, scales[n], sample))
            for n, sample in samples.items()
        },
        features=FeatureSettings.parse(
            features.model_dump(include=set(FeatureSettings.model_fields)) | {"neighbours": offered}
        ),
        stations=stations,
        edges=edges,
        zeros={
            n: round(float((x == 0).sum() / max(np.isfinite(x).sum(), 1)), 3)
            for n, x in samples.items()
        },
        holidays=holiday_dates(config.holidays, source.dataset["time"].values)
        if config.holidays
        else None,
        usual_course=True,
        codes=config.missing or {},
        fingerprint=hashlib.sha256(repr((values_digest, places, edges)).encode()).hexdigest()[:16],
    )
    moving = config.targets if config.target_history else []
    return replace(schema, shifts={name: _shifts(schema, name, read, chosen) for name in moving})


def _shifts(
    schema: Schema, name: str, read: Callable[[str], np.ndarray], chosen: np.ndarray
) -> ShiftLimits:
    stations, scales, values, slopes = schema.stations, schema.scales, read(name), {}
    means, stds = (np.array(of[name], "f4")[:, None] for of in (stations.means, stations.stds))
    if schema.led_by_weather(name):
        slopes = weather_slopes(values - means[chosen], {n: read(n) for n in schema.future})
    sample = values - explained(slopes, read), means[chosen], stds[chosen]
    windows = shift_windows(schema.level_steps, schema.clock.per_day)
    return replace(ShiftLimits.fit(scales[name], *sample, windows, means[:, 0]), slopes=slopes)


def _sample(source: Source, name: str, training: splits.Period, stations: np.ndarray) -> np.ndarray:
    """The end of the longest stretch of training, on (station, time)."""
    start, stop = max(training.ranges, key=lambda span: span[1] - span[0])
    return source.read(name, max(start, stop - SAMPLE_STEPS), stop, stations)


def _observed_in(source: Source, name: str, period: splits.Period) -> bool:
    """Reads from the period's start until it finds a value, which is usually at once."""
    length = max(1, 1_000_000 // len(source.stations))
    return any(
        not np.isnan(source.read(name, first, min(first + length, stop))).all()
        for start, stop in period.ranges
        for first in range(start, stop, length)
    )


def _held_out(choice: float | list[str], stations: list[str]) -> list[str]:
    if isinstance(choice, float):  # by a hash of the id, so that all models hold out the same
        shuffled = sorted(stations, key=lambda station: zlib.crc32(station.encode()))
        choice = sorted(shuffled[: max(1, round(choice * len(stations)))])
    for station in set(choice) - set(stations):
        raise UserError(f"data.hold_out: no station '{station}'. {suggestion(station, stations)}")
    if len(set(choice)) == len(stations):
        raise UserError("data.hold_out leaves no station to train on.")
    return choice


def _stations(
    config: DataConfig,
    features: FeatureSettings,
    source: Source,
    moments: dict[str, Moments],
    visible: np.ndarray,
) -> Stations:
    counts = sum(moments[name].sums[0] for name in config.targets) * visible
    means, stds = {}, {}
    for name in [*config.targets, *(config.past or [])]:
        count, total, squares, _ = moments[name].sums
        count = np.where(visible & (count > 0), count, np.nan)
        means[name] = _plain(total / count)
        if name in config.targets:
            stds[name] = _plain(np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0)))
    lowest, highest = (
        {
            name: _plain(np.where(visible & (found.sums[0] > 0), getattr(found, end), np.nan), 9)
            for name, found in moments.items()
        }
        for end in ("lowest", "highest")
    )
    return Stations(
        lowest=lowest,
        highest=highest,
        ids=source.stations,
        lat=_plain(source.attribute("lat"), digits=10),
        lon=_plain(source.attribute("lon"), digits=10),
        trained=(counts > 0).tolist(),
        usable=((counts > 0) & (counts >= features.coverage * counts.max())).tolist(),
        held_out=(~visible).tolist(),
        means=means,
        stds=stds,
        attributes={name: _plain(source.attribute(name), digits=10) for name in config.static},
    )


def _neighbours_offered(stations: Stations, features: FeatureSettings) -> int:
    if features.neighbours > CANDIDATES:
        raise UserError(
            f"model.neighbours: at most {CANDIDATES} are chosen by distance; more need data.edges."
        )
    if len(stations.ids) == 1:
        return 0
    return min(features.neighbours, max(1, sum(stations.usable) - 1))


def _plain(values: np.ndarray, digits: int = 6) -> list[Any]:
    """Values for JSON: None for a blank, rounded numbers, and text."""
    if values.dtype == object:
        return [None if pd.isna(value) or value == "" else str(value) for value in values]
    return [None if np.isnan(value) else float(f"{value:.{digits}g}") for value in values]
