"""The defaults of a stream network: what follows from the data, and what from the budget."""

import math

import numpy as np

from datamodules.schema import Schema
from datamodules.station_data import StationData
from datamodules.store.clock import DAY
from wlstme.networks.base import budget
from wlstme.training.settings import NetworkSettings

MANY_STATIONS = 256
"""Beyond these, the states of several sets of streams cost much memory."""
SMALL_BATCH, LARGE_BATCH, AMPLE_BATCH = 336, 1_200, 4_096
"""Forecasts in a batch. Up to `LARGE_BATCH`, a step's time is largely overhead. The data alone
call for no more than `AMPLE_BATCH`, though a budget may buy it."""
BATCH_VALUES = 250_000
"""The most forecasts times leads in a batch, which bounds its memory at any horizon."""
LONE_STREAMS, LONGEST = 24, 128
"""Streams of one station each: the fewest in a batch, and the most time steps of each."""
RATE = 7e-3
OUTAGE = 0.05
FREQUENCIES = 4
INTERMITTENT = 0.5
"""A target with this share of zeros has a median of zero, which `mae` would forecast for ever."""


def with_defaults(
    settings: NetworkSettings,
    data: StationData,
    issue_times: int,
    gpus: int,
    ranks: int,
    decoder: bool,
) -> NetworkSettings:
    """Fill in the blank settings."""
    schema, stations = data.schema, len(data.graph.ids)
    blank = {key for key, value in settings if value is None}
    amount, count = budget.evidence(schema, issue_times), issue_times * stations
    decoded = schema.horizon if decoder and schema.future and schema.horizon > 1 else 0
    minutes = getattr(settings, "budget", None) or budget.default_minutes(
        schema, amount, decoded, gpus
    )
    batch = _batch(schema, count, bool(decoded))
    usual = budget.Size(
        getattr(settings, "hidden", None) or budget.WIDTH,
        batch,
        settings.steps or budget.enough_steps(amount, count / batch),
        decoded,
        settings.members or 1,
    )
    parts = {"hidden": "width", "streams": "batch", "steps": "steps", "members": "members"}
    seconds = 60 * minutes * (1 - getattr(settings, "piloted", 0)) / (1 + settings.refit)
    free = {parts[key] for key in blank & set(parts)}
    if settings.steps and "budget" in blank:  # the user has said how long to train
        free &= {"members"}
    if not schema.target_history:  # a batch is large already, and more of it only overfits
        free -= {"batch"}
    size = budget.bought(usual, seconds, amount, free)
    batch = min(size.batch, BATCH_VALUES // len(schema.leads))
    decay = _decay(schema, issue_times, count)
    needed = decay if settings.weight_decay is None else min(decay, settings.weight_decay)
    caution = max(needed - budget.LEAST_DECAY, 0) / (1 - budget.LEAST_DECAY)
    wider = 1 if batch > LARGE_BATCH else 2
    many_days = schema.clock.per_day == 1 and decay == budget.LEAST_DECAY
    found = schema.features.model_dump()
    found |= _streams(settings, data, batch, bool(decoded), ranks, caution > 0)
    found |= {
        "budget": minutes,
        "hidden": size.width,
        "steps": size.steps,
        "members": size.members,
        "rate": round(RATE * min(budget.WIDTH / size.width, 1) ** 0.75 / (1 + caution), 4),
        "warm_up": _warm_up(schema),
        "heads": 2 * wider,
        "fusion": size.width * wider,
        "layers": 1,
        "muon": not caution,
        "weight_decay": decay,
        "dropout": round(0.1 + 0.2 * caution, 2),
        "loss": usual_loss(schema),
        "regression": caution > 0 and any(limits.slopes for limits in schema.shifts.values()),
        "modulate": many_days or not schema.target_history,
        "frequencies": 0 if schema.target_history or caution else FREQUENCIES,
        "outage": OUTAGE if decoder and schema.target_history and schema.inputs[1:] else 0.0,
    }
    return settings.model_copy(update={key: found[key] for key in blank & set(found)})


def _decay(schema: Schema, issue_times: int, count: int) -> float:
    """A short or small record is learned by heart unless its weights are held back. Many stations
    make up for few times."""
    short = min((200 * max(schema.clock.per_day / 6, 1) / issue_times) ** 2, 14_000 / count)
    return round(min(max(short, 3_500 / count, budget.LEAST_DECAY), 1.0), 2)


def usual_loss(schema: Schema) -> str:
    """The loss that is taken unless the user names one."""
    return "mse" if max(schema.zeros.values(), default=0) > INTERMITTENT else "mae"


def _batch(schema: Schema, count: int, decodes: bool) -> int:
    """It grows with the root of the training forecasts."""
    root = math.sqrt(count)
    batch = max(min(1.2 * root, LARGE_BATCH) if decodes else 1.6 * root, count / 400)
    return int(np.clip(batch, SMALL_BATCH if schema.target_history else 1_536, AMPLE_BATCH))


def _streams(
    settings: NetworkSettings, data: StationData, batch: int, decodes: bool, ranks: int, short: bool
) -> dict[str, int]:
    """How a batch is cut. Interleaved sets of streams speed up learning, which small data with a
    history answer by overfitting, the more so the more inputs tell their times apart."""
    schema, stations = data.schema, len(data.graph.ids)
    lone = not (schema.features.neighbours or schema.target_history)
    few = stations <= MANY_STATIONS
    hourly = schema.clock.per_day > 1 and schema.target_history
    alone = hourly and len(schema.inputs) == len(schema.targets) and not short
    interleaves = hourly and (decodes or alone or (batch > LARGE_BATCH and few))
    length = settings.length or (8 if alone else _length(schema, batch, decodes, interleaves))
    # Small patches vary a batch in time, but on a large network they are mostly halo.
    patch = max(min(batch // length // 20, 24), min(stations // 4, batch // length // 3), 13)
    patch = 1 if lone else min(patch, max(BATCH_VALUES // (4 * length * len(schema.leads)), 1))
    patch = max(map(len, data.graph.patches(settings.patch or patch)))
    turns = 1 if not interleaves else 2 if not few else 8 if batch >= LARGE_BATCH else 4
    return {
        "length": length,
        "patch": patch,
        "streams": max(round(batch / (patch * length)), 4, ranks),
        "turns": 8 if lone else turns,
    }


def _length(schema: Schema, batch: int, decodes: bool, interleaves: bool) -> int:
    """A stream's time steps in a batch. Long pieces are cheap, but learn well only if interleaved."""
    if not schema.target_history:  # what a state stores is learned over long pieces
        return 16 if schema.features.neighbours else max(min(batch // LONE_STREAMS, LONGEST), 1)
    if interleaves:
        return 8 if batch > 3_000 else 4
    return 4 if batch > LARGE_BATCH else 1 if decodes or batch < 460 else 2


def _warm_up(schema: Schema) -> int:
    if schema.target_history:
        return min(max(2 * schema.clock.per_day, 24), 96)
    # The state alone must then hold what a catchment stores.
    return min(max(365 * DAY // schema.clock.duration, 2), 365)
