"""A store's series as a `Part`, and the windows of one tile."""

from collections.abc import Iterator

import numpy as np

from datamodules.schema import Schema
from datamodules.series.pool import NEIGHBOURS, PAST, Arrays, Part, Pool, Wanted, reach
from datamodules.station_data import StationData
from datamodules.store.clock import DAY, Clock

NO_FLOOR = -1e30


def days_off(clock: Clock, start: int, stop: int, holidays: list[str] | None = None) -> np.ndarray:
    """Which steps fall on a weekend or a holiday, if they are short enough to show it."""
    local = clock.local(np.arange(start, stop))
    free = np.isin(local.to_numpy().astype("M8[D]"), np.array(holidays or [], "M8[D]"))
    return ((local.day_of_week >= 5) | free) & (clock.duration <= DAY)


def part_of(data: StationData, stations: np.ndarray, start: int, stop: int) -> Part:
    """All inputs of these stations, then of their neighbours, of which none is hidden."""
    schema, graph = data.schema, data.graph
    linked = np.pad(graph.neighbours[stations], [(0, 0), (0, NEIGHBOURS)], constant_values=-1)
    real = (linked >= 0) & ~graph.hidden[linked]
    km = np.where(real, graph.distances(stations, linked), np.inf)
    nearest = np.arange(len(km))[:, None], km.argsort(kind="stable")[:, :NEIGHBOURS]
    linked, real, km = linked[nearest], real[nearest], km[nearest]
    nodes = np.r_[stations, np.setdiff1d(linked[real], stations)]
    place = np.zeros(len(graph.ids), np.int64)
    place[nodes] = np.arange(len(nodes))
    neighbours = np.where(real, place[linked], -1)
    values = np.moveaxis(data.raw(schema.inputs, nodes, start, stop), 2, 0)
    usual = np.zeros((*values.shape[:2], 3))
    for number, name in enumerate(schema.targets):
        known, scale, low = schema.stations, schema.scales[name], schema.bounds[name][0]
        own = np.array([graph.from_training(of[name])[nodes] for of in (known.means, known.stds)]).T
        usual[number, :, :2] = np.where(own[:, 1:] > 0, own, [scale.mean, scale.std or 1])
        usual[number, :, 2] = NO_FLOOR if low is None else low
    off = days_off(schema.clock, start, stop, schema.holidays)
    return Part(values, schema.clock.duration, off, neighbours, np.where(real, km, 0), usual)


def beside(schema: Schema, targets: np.ndarray) -> dict[str, np.ndarray]:
    """`Wanted.others` and `Wanted.ahead` for forecasts of these targets: all other inputs, with
    the `future` ones last."""
    count = len(schema.inputs)
    slots = np.arange(max(count - 1, 1))
    others = slots + (slots >= targets[:, None])
    return {
        "others": np.where(others < count, others, -1),
        "ahead": others >= count - len(schema.future),
    }


def tile_windows(
    data: StationData, stations: np.ndarray, times: np.ndarray, most: int
) -> Iterator[Arrays]:
    """Batches of up to `most` forecasts, in the order (issue time, station, target)."""
    schema, horizon = data.schema, data.schema.horizon
    start = int(times[0]) + 1 - reach(schema.clock.duration)
    pool = Pool([part_of(data, stations, start, int(times[-1]) + 1 + horizon)], horizon)
    means = [data.graph.from_training(schema.stations.means[name]) for name in schema.targets]
    unknown = (np.isnan(means) | data.graph.hidden)[:, stations]
    shape = (len(times), len(stations), len(schema.targets))
    for first in range(0, total := int(np.prod(shape)), most):
        issue, station, target = np.unravel_index(np.arange(first, min(first + most, total)), shape)
        time, others = times[issue], beside(schema, target)
        batch = pool.windows(Wanted(variable=target, station=station, time=time - start, **others))
        for now in np.unique(time).tolist() if schema.runs else ():  # as they were published
            ahead = data.raw_ahead(stations[station[time == now]], now, now + 1)[:, 0, 1:]
            batch["others"][time == now, 0, -len(schema.future) :, PAST:] = ahead.swapaxes(1, 2)
        _borrow(batch, unknown[target, station] & np.isnan(batch["own"]).all(axis=(1, 2)))
        yield batch | {"leads": np.arange(horizon)}


def _borrow(batch: Arrays, blank: np.ndarray) -> None:
    """Series of which nothing is known take their neighbours' values, by inverse distance."""
    near, weights = batch["near"][blank], 1 / (batch["km"][blank, None, :, None] + 0.1) ** 2
    total = (weights * np.isfinite(near)).sum(2)
    batch["own"][blank, :2] = np.nansum(weights * near, 2) / np.where(total > 0, total, np.nan)
