"""Whether a store can support a forecast: its issue time, and the inputs that it lacks."""

import numpy as np
import pandas as pd
import xarray as xr

from datamodules.common.errors import UserError, listing
from datamodules.schema import Schema
from datamodules.schema.moves import mark_moved
from datamodules.station_data import source_for
from datamodules.store.clock import Clock, parse_time
from datamodules.store.opening import DAY_ZONE_KEY, ZONE_KEY
from datamodules.store.source import Source
from datamodules.store.weather_runs import RUNS_SUFFIX
from wlstme.forecasting import plausibility
from wlstme.forecasting.snapshot import Snapshot
from wlstme.models import Model

SEARCH_VALUES = 4_000_000
STRAY = 3
"""A target that is sampled rarely is on time until this many of its usual spacings have passed."""
SAMPLE_STEPS, SAMPLE_STATIONS = 200, 100
"""Of the values that a variable's units are judged by."""


def label(clock: Clock, step: int) -> str:
    """A step's time as `--at` takes it."""
    return clock.label(step) + "Z" * bool(clock.zone)


def checked_source(schema: Schema, dataset: xr.Dataset) -> Source:
    """The whole store, if its variables, units, time step and zone are the model's."""
    if not schema.target_history:  # a river without a gauge has no target to show
        blank = ("time", np.full(dataset.sizes["time"], np.nan, np.float32))
        dataset = dataset.assign({name: blank for name in schema.targets if name not in dataset})
    if not dataset.sizes["station"]:
        raise UserError("The store has no stations.")
    source = source_for(schema, mark_moved(schema, dataset))
    theirs, ours = source.clock.zone, schema.clock.zone
    if theirs and ours and theirs != ours:
        raise UserError(
            f"The store's time zone is {theirs}, but the model knows the hours of the day in {ours}. "
            f"Ingest it with --timezone {ours}, or train on this store."
        )
    return source


def issue_step(source: Source, schema: Schema, at: object) -> int:
    """The step at or before `at`, or else the last one with an observed target."""
    clock = source.clock
    if at is None:
        return _latest_issue(source, schema)
    live, attrs = str(at).lower() == "now", source.dataset.attrs
    zone = attrs.get(ZONE_KEY) or attrs.get(DAY_ZONE_KEY)
    at = pd.Timestamp.now(zone).isoformat() if live else at
    time, typed = parse_time(at, "--at"), pd.Timestamp(str(at))
    if typed.tzinfo and not zone:
        raise UserError(f"--at: the store's times have no zone, so write {at} without an offset.")
    if typed.tzinfo and not clock.zone:  # the store holds local dates
        time = typed.tz_convert(zone).tz_localize(None).to_datetime64()
    if (step := int(clock.steps(time))) < source.start:
        raise UserError(f"--at: {at} is before the store starts, at {label(clock, source.start)}.")
    if live and schema.target_history:  # the present step is seldom measured yet
        last = last_observed(source, schema.targets, step + 1)
        return last if last is not None and step - last <= schema.fill_steps else step
    return step


def _latest_issue(source: Source, schema: Schema) -> int:
    step = last_observed(source, schema.targets, source.stop)
    if step is not None:
        _question_stray(source, schema, step)
    if step is None and not schema.target_history:
        step = last_observed(source, schema.past, source.stop)
        if step is None:
            step = _last_covered(source, schema)
    if step is None:
        raise UserError(f"The store has no value of {listing(schema.targets)} to forecast from.")
    return step


def _question_stray(source: Source, schema: Schema, last: int) -> None:
    """Refuse to issue at a few rows that lie far after all others, as a mistyped date does."""

    def observed(length: int, end: int) -> np.ndarray:
        values = [source.read(name, end - length, end + 1) for name in schema.targets]
        return np.asarray(~np.isnan(values).all(axis=0))

    reported = observed(schema.fill_steps, last)
    first = last - schema.fill_steps + int(reported.any(axis=0).argmax())
    before = last_observed(source, schema.targets, first)
    if before is None or first - before <= schema.fill_steps:
        return
    seen = observed(schema.level_steps, before)
    spacing = np.diff(np.flatnonzero(seen.any(axis=0)))
    # After a short silence, the return of the whole network is likelier than a slip.
    few = 2 * reported.any(axis=1).sum() <= seen[:, -schema.gap_steps :].any(axis=1).sum()
    allowed = schema.fill_steps if few else schema.gap_steps
    if spacing.size and first - before > max(allowed, STRAY * np.quantile(spacing, 0.9)):
        clock, stations = source.clock, np.array(source.stations)[reported.any(axis=1)]
        raise UserError(
            f"The last value of {listing(schema.targets)} is dated {label(clock, last)} (at "
            f"{listing(stations, 3)}), but there is none between {label(clock, before)} and "
            f"{label(clock, first)}. If that date is wrong, withdraw the row or issue with --at "
            f"{label(clock, before)}; if it is right, issue with --at {label(clock, last)}."
        )


def last_observed(source: Source, names: list[str], stop: int) -> int | None:
    """The last step before `stop` with a value of any of the variables, searching backwards."""
    rows, length = int(np.searchsorted(source.steps, stop)), 64
    while rows and names:
        first = max(rows - length, 0)
        start = max(int(source.steps[first]), int(source.steps[rows - 1]) + 1 - length)
        values = [source.read(name, start, int(source.steps[rows - 1]) + 1) for name in names]
        if (seen := np.flatnonzero(~np.isnan(values).all(axis=(0, 1)))).size:
            return start + int(seen[-1])
        rows = int(np.searchsorted(source.steps, start))
        length = max(64, min(4 * length, SEARCH_VALUES // len(source.stations)))
    return None


def _last_covered(source: Source, schema: Schema) -> int | None:
    """The last issue time whose whole horizon has the `future` variables that lie on time."""
    names = [name for name in schema.future if not source.runs_of(name)]
    ends = [last_observed(source, [name], source.stop) for name in names]
    if None in ends:
        return None
    return min((end - schema.horizon for end in ends if end is not None), default=source.stop - 1)


def outages(now: Snapshot, whole: Source, model: Model) -> dict[str, str]:
    """A sentence for each input that is down at every station.

    They are refused if the model was not trained for outages, or if nothing is left to go by.
    """
    schema, clock = now.schema, now.clock
    stale, gaps, left = {}, {}, False
    for name in model.inputs:
        if name in schema.future:
            if (steps := _missing_ahead(now, name)).size:
                gaps[name] = _spans(clock, steps)
            left |= steps.size < len(schema.leads)
        elif _is_stale(now, name):
            last = last_observed(whole, [name], now.issue + 1)
            stale[name] = "up to then" if last is None else f"after {label(clock, last)}"
        else:
            left = True
    if not (left and (getattr(model.settings, "outage", None) or model.stands_absence)):
        advice = " A network that is trained with model.outage forecasts even so." * left
        if refusal := _refusal(now, whole, stale, gaps):
            raise UserError(refusal + advice)
    sentences: dict[str, str] = {}
    for found, verbs, fault in [
        (stale, ("has", "have"), "no value at any station"),
        (gaps, ("is", "are"), "missing at every station at"),
    ]:
        for when, same in _alike(found).items():
            text = f"{' and '.join(same)} {verbs[len(same) > 1]} {fault} {when}."
            sentences |= dict.fromkeys(same, text)
    return sentences


def _alike(times: dict[str, str]) -> dict[str, list[str]]:
    """The inputs that are down at the same times, by those."""
    return {when: [name for name in times if times[name] == when] for when in times.values()}


def _refusal(now: Snapshot, whole: Source, stale: dict[str, str], gaps: dict[str, str]) -> str:
    """What names all stale measurements, or else all missing `future` inputs, and the way out."""
    issued, names = label(now.clock, now.issue), _alike(stale or gaps)
    if stale:
        found = "; ".join(
            f"{', '.join(same)} {'have' if same[1:] else 'has'} no value at any station {when}"
            for when, same in names.items()
        )
        return (
            f"The data are stale for a forecast issued at {issued}: {found}. "
            "Add newer data with `wlstme ingest --append`, or choose another --at."
        )
    found = "; ".join(f"{', '.join(same)} at {spans}" for spans, same in names.items())
    return found and (
        f"A forecast issued at {issued} needs future inputs that no station has: {found}. "
        + _way_to_cover(now, whole, list(gaps))
    )


def require_units(now: Snapshot, inputs: list[str]) -> None:
    """Refuse other units that no label gives away, by a sample of the recent values."""
    stations = now.stored[:: -(-len(now.stored) // SAMPLE_STATIONS)]
    first = now.issue + 1 - min(SAMPLE_STEPS, now.schema.memory)
    for name in inputs:
        values = now.read(name, first, now.issue + 1, stations)
        if now.runs_of(name) not in (None, name):
            plausibility.require_like_training(
                f"{name}{RUNS_SUFFIX}", now.schema.scales[name], now.ahead(name)[stations, 1:]
            )
        plausibility.require_like_training(name, now.schema.scales[name], values)


def _is_stale(now: Snapshot, name: str) -> bool:
    """Whether all stations have been silent for longer than training fills a gap.

    A variable that is sampled rarely, such as weekly in a daily store, may miss one sample.
    """
    allowed, stop = now.schema.fill_steps, now.issue + 1
    for start in (now.issue - allowed, now.start):
        seen = start + np.flatnonzero(~np.isnan(now.read(name, start, stop)).all(axis=0))
        usual = 2 * np.median(np.diff(seen)) if len(seen) > 1 else 0
        if seen.size and now.issue - seen[-1] <= max(allowed, usual):
            return False
    return True


def _missing_ahead(now: Snapshot, name: str) -> np.ndarray:
    """The forecast times that no station covers, but for short gaps between two stored rows."""
    schema = now.schema
    missing = schema.leads[np.isnan(now.ahead(name)[:, schema.leads]).all(axis=0)]
    gaps = [
        gap
        for gap in _runs(missing)
        if now.runs_of(name) or gap[-1] == schema.horizon or len(gap) > schema.fill_steps
    ]
    return now.issue + np.concatenate([np.zeros(0, int), *gaps])


def _way_to_cover(now: Snapshot, whole: Source, names: list[str]) -> str:
    if any(now.runs_of(name) for name in names):
        delay = f"{now.delay / 3600:g} h"
        return (
            f"Add a weather run that covers them; a run counts from {delay} after its issue time."
        )
    last = _last_covered(whole, now.schema)
    earlier = last is not None and whole.start <= last < now.issue
    hint = f", or issue earlier with --at {label(now.clock, last or 0)}" if earlier else ""
    return f"Add the weather forecast with `wlstme ingest --append`{hint}."


def _runs(steps: np.ndarray) -> list[np.ndarray]:
    return np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1) if steps.size else []


def _spans(clock: Clock, steps: np.ndarray) -> str:
    ends = [dict.fromkeys([run[0], run[-1]]) for run in _runs(steps)]
    return " and ".join(" to ".join(label(clock, step) for step in pair) for pair in ends)
