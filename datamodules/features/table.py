"""The per-station features, written once for training and forecasting.

The *table* holds, on (station, time, column), all that needs a long history: each input scaled
and briefly filled, its anomaly, and each target's level, raw value and last value. NaN stays NaN.
"""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from datamodules.features import nudging
from datamodules.features.repair import repair_gaps
from datamodules.features.series import delayed, fill_forward, mean_of_lags, trailing_sums
from datamodules.graph import Graph
from datamodules.schema import RECENT_STEPS, Schema
from datamodules.schema.scaling import LIMIT
from datamodules.schema.shifts import PRIOR_SHARE, explained
from datamodules.store.source import Source

STEADY = 0.15
"""The share of a level that is the station's training mean, so that it never falls to zero."""
OTHER_KIND, FADING = 0.02, 0.95
"""In the usual course: the weight of a day of the other kind, which tells only while there is no
other, and of each day against the next."""


class Columns:
    """Where each group of features lies along the table's last axis."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.count = schema, 0
        targets = len(schema.targets)
        self.inputs = self._next(len(schema.inputs))
        self.anomalies = self._next(len(schema.inputs))
        self.level = self._next(targets)
        self.observed = self._next(targets)
        self.last = self._next(targets)
        self.profile = self._next(targets if schema.profile_lags else 0)
        self.lags = self._next(targets * schema.courses)
        self.season = self._next(targets if schema.seasonal_lags else 0)
        self.averages = self._next(len(schema.inputs) * len(schema.averages))
        self.runs = {name: self._next(schema.horizon + 1) for name in schema.runs}

    def _next(self, width: int) -> slice:
        self.count += width
        return slice(self.count - width, self.count)

    @cached_property
    def of(self) -> dict[str, int]:
        """The column of each input."""
        return {name: column for column, name in enumerate(self.schema.inputs)}


def feature_table(
    graph: Graph, source: Source, stations: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """The table for the given stations and steps. Row t reads nothing that is unknown at t."""
    schema, columns = graph.schema, Columns(graph.schema)
    table = np.empty((columns.count, len(stations), stop - start), np.float32)
    kept = np.s_[:, start - stop :]

    @cache
    def read(name: str) -> np.ndarray:
        return source.read(name, start - schema.memory, stop, stations)

    for name in schema.variables:
        scale, is_target = schema.scales[name], name in schema.targets
        levelled = schema.features.level and (is_target or (scale.skewed and name in schema.past))
        values = read(name)
        moves = levelled or name in schema.shifts
        level = following_level(graph, name, stations, values, read) if moves else None
        if name in schema.inputs:
            known = values
            if name in schema.repair:
                known = repair_gaps(values, schema.clock.per_day, schema.level_steps)
            # What a level has not already taken out: a sensor's drift, or else the last few steps.
            window = RECENT_STEPS if levelled else schema.level_steps // 2
            recent = np.s_[:, start - stop - window :]
            filled = fill_forward(known, schema.fill_steps)[recent]
            scaled = scale.apply(filled, None if level is None else level[recent])
            total, count = trailing_sums(scaled, window)
            table[columns.of[name]] = scaled[kept]
            table[columns.anomalies][columns.of[name]] = (scaled - total / np.maximum(count, 1))[
                kept
            ]
            if schema.averages:
                rows = table[columns.averages][columns.of[name] :: len(schema.inputs)]
                rows[:] = _averages(schema, scale.apply(known))[:, :, start - stop :]
        if is_target:
            target = schema.targets.index(name)
            last = fill_forward(
                values if schema.horizon else delayed(values, 1), schema.level_steps
            )
            table[columns.level][target] = 0 if level is None else scale.apply_to_level(level[kept])
            table[columns.observed][target] = values[kept]
            table[columns.last][target] = last[kept]
            if schema.profile_lags:
                table[columns.profile][target] = _profile(schema, scale.apply(values))[kept]
            if schema.seasonal_lags:
                season = _season(graph, name, stations, values)
                table[columns.season][target] = season[kept]
                rows = table[columns.lags][target :: len(schema.targets)]
                courses = [delayed(season, lag)[kept] for lag in schema.seasonal_lags]
                if schema.usual_lags:
                    usual = _usual_course(schema, season, stop)[kept]
                    courses = [*(np.where(np.isnan(one), usual, one) for one in courses), usual]
                rows[:] = courses
        if name in schema.runs:
            ahead = nudging.ahead(schema, source, name, start, stop, stations)
            table[columns.runs[name]] = np.moveaxis(scale.apply(ahead), 2, 0)
    return np.ascontiguousarray(np.moveaxis(table, 0, 2))


def running_level(graph: Graph, name: str, stations: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A trailing mean, held towards the station's training mean. NaN where neither is known."""
    schema, scale = graph.schema, graph.schema.scales[name]
    usual = _of_stations(graph, schema.stations.means[name], stations)
    level = np.broadcast_to(
        usual if schema.features.level else np.float32(scale.mean), values.shape
    )
    if name in schema.inputs and schema.features.level:
        total, count = trailing_sums(values, schema.level_steps)
        with np.errstate(invalid="ignore", divide="ignore"):
            known = np.where(np.isnan(usual), total / count, usual)
        prior = PRIOR_SHARE * schema.level_steps
        # Weather ahead tells a temperature's season better than the last month does.
        steady = 1.0 if schema.led_by_weather(name) else STEADY
        level = (1 - steady) * (total + prior * known) / (count + prior) + steady * known
    return np.maximum(level, scale.least_level)


def following_level(
    graph: Graph,
    name: str,
    stations: np.ndarray,
    values: np.ndarray,
    read: Callable[[str], np.ndarray],
) -> np.ndarray:
    """The running level, which for a target also goes with lasting shifts and records. `read`
    gives another variable at the same stations and times."""
    schema, level = graph.schema, running_level(graph, name, stations, values)
    if name not in schema.shifts:
        return level
    scale, known, limits = schema.scales[name], schema.stations, schema.shifts[name]
    usual, std = (_of_stations(graph, of[name], stations) for of in (known.means, known.stds))
    weather = explained(limits.slopes, read)
    level = np.maximum(
        limits.followed(scale, values - weather, usual, std, level), scale.least_level
    )
    return _with_records(graph, name, stations, values, level, weather)


def _with_records(
    graph: Graph,
    name: str,
    stations: np.ndarray,
    values: np.ndarray,
    level: np.ndarray,
    weather: np.ndarray | np.float32,
) -> np.ndarray:
    """The level takes up what lies beyond the station's training range, or would be clipped. So a
    model sees a value that it knows, and its forecast keeps the excess. The range widens as
    far as the level has moved, and as the weather explains."""
    schema, scale = graph.schema, graph.schema.scales[name]
    values = fill_forward(values, schema.fill_steps)
    low, usual, high = (
        _of_stations(graph, of[name], stations)
        for of in (schema.stations.lowest, schema.stations.means, schema.stations.highest)
    )
    if scale.skewed:  # its lowest values are near zero, where a ratio means little
        high = np.where(usual > 0, high, np.nan) * np.maximum(level / usual.clip(1e-30), 1)
        return level * np.fmax(values / np.fmin(high, level * np.exp(LIMIT * scale.spread)), 1)
    moved = level - usual + weather
    low, high = low + np.minimum(moved, 0), high + np.maximum(moved, 0)
    known = np.fmin(np.fmax(values, low), high)
    known = known.clip(level - LIMIT * scale.spread, level + LIMIT * scale.spread)
    return level + np.nan_to_num(values - known)


def _of_stations(graph: Graph, values: list, stations: np.ndarray) -> np.ndarray:
    return graph.from_training(values)[stations, None].astype(np.float32)


def _profile(schema: Schema, scaled: np.ndarray) -> np.ndarray:
    """How far this time of day lay from the daily mean on earlier days."""
    total, count = trailing_sums(scaled, schema.clock.per_day)
    return mean_of_lags(scaled - total / np.maximum(count, 1), schema.profile_lags)


def _season(graph: Graph, name: str, stations: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How far each value lay from the mean of the week up to it, scaled."""
    schema, scale = graph.schema, graph.schema.scales[name]
    total, count = trailing_sums(values, schema.seasonal_base)
    usual = np.nan_to_num(_of_stations(graph, schema.stations.means[name], stations) * scale.skewed)
    base = (total + usual) / np.maximum(count + scale.skewed, 1)  # a week of zeros is no divisor
    return scale.apply(fill_forward(values, 2), np.maximum(base, scale.least_level))


def _usual_course(schema: Schema, season: np.ndarray, stop: int) -> np.ndarray:
    """The mean at this time of earlier days of the same kind, working or free."""
    flags = calendar_columns(schema, np.arange(stop - season.shape[1], stop))
    free = flags["saturday"] | flags["sunday"] | flags.get("holiday+0", False)
    seen = ~np.isnan(season)
    known, total, count = np.where(seen, season, 0), np.zeros_like(season), np.zeros_like(season)
    for age, lag in enumerate(schema.usual_lags):
        weight = (np.where(free[lag:] == free[:-lag], 1, OTHER_KIND) * FADING**age).astype("f4")
        total[:, lag:] += weight * known[:, :-lag]
        count[:, lag:] += weight * seen[:, :-lag]
    return total / np.where(count > 0, count, np.nan)


def _averages(schema: Schema, scaled: np.ndarray) -> np.ndarray:
    """Trailing means on (length, station, time), shrunk towards 0 where few values are known."""
    sums = (trailing_sums(scaled, length) for length in schema.averages)
    return np.array(
        [
            total / np.maximum(count, n / 2)
            for (total, count), n in zip(sums, schema.averages, strict=True)
        ]
    )


def calendar(schema: Schema, steps: np.ndarray) -> np.ndarray:
    """The `calendar_columns` on (time, feature)."""
    return np.stack(list(calendar_columns(schema, steps).values()), axis=-1).astype(np.float32)


def calendar_columns(schema: Schema, steps: np.ndarray) -> dict[str, np.ndarray]:
    """Hour, weekday and day of the year by name, as far as the time step shows them."""
    local, duration = schema.clock.local(steps), schema.clock.duration
    turns: dict[str, np.ndarray] = {}
    flags: dict[str, np.ndarray] = {"none": np.zeros(len(steps))}
    if duration < 86_400:
        day = (local.hour + local.minute / 60).to_numpy() / 24
        turns |= {"day": day, "half_day": 2 * day}
    if duration < 7 * 86_400:
        flags = {"saturday": local.day_of_week == 5, "sunday": local.day_of_week == 6}
        if schema.features.long_history and duration < 86_400:
            flags |= {"monday": local.day_of_week == 0, "friday": local.day_of_week == 4}
        if schema.holidays:
            days, free = local.to_numpy().astype("M8[D]"), np.array(schema.holidays, "M8[D]")
            ahead = min(-(-schema.horizon * duration // 86_400), 3)
            flags |= {
                f"holiday{n:+d}": np.isin(days + n, free) for n in (-7, *range(-1, ahead + 1))
            }
    if schema.seasonal:
        turns["year"] = local.day_of_year.to_numpy() / 365.25
    return {
        f"{wave.__name__}({name})": wave(2 * np.pi * turn)
        for name, turn in turns.items()
        for wave in (np.sin, np.cos)
    } | flags
