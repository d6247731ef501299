"""What a model reads: one store seen through a schema, by tile and step number."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from datamodules.common.errors import UserError
from datamodules.features import nudging, windows
from datamodules.features.repair import repair_gaps
from datamodules.features.series import trailing_sums
from datamodules.features.table import Columns, calendar
from datamodules.graph import Graph, Tile
from datamodules.schema import Schema
from datamodules.schema.statistics import observed_times
from datamodules.splits import Period
from datamodules.store.clock import DAY
from datamodules.store.missing import codes_beyond
from datamodules.store.source import Source
from datamodules.store.units import same_units
from datamodules.tables import FeatureTable, ResidentTable


def source_for(schema: Schema, dataset: xr.Dataset, span: tuple[int, int] | None = None) -> Source:
    """A store as a trained model needs it: the known stations, even if absent, then the new.

    Refuses a store with another time step, other units, or without one of the variables.
    """
    new = sorted(set(dataset.indexes["station"]) - set(schema.stations.ids))
    codes = {
        name: [*schema.codes.get(name, []), *codes_beyond(scale.lowest, scale.highest)]
        for name, scale in schema.scales.items()
    }
    source = Source(dataset, [*schema.stations.ids, *new], span, schema.delay, codes)
    theirs, ours = source.clock, schema.clock
    if (theirs.seconds, theirs.months, theirs.phase) != (ours.seconds, ours.months, ours.phase):
        raise UserError(
            f"The store's time step is {theirs} (as in {theirs.label(source.start)}), but the model's "
            f"is {ours} (as in {ours.label(int(ours.steps(theirs.times(source.start))))}). "
            "Convert it with `wlstme ingest --resample`."
        )
    if theirs.duration < DAY and (theirs.zone is None) != (ours.zone is None):
        kinds = [f"UTC, for {c.zone}" if c.zone else "without a zone" for c in (theirs, ours)]
        raise UserError(
            f"The store's times are {kinds[0]}, but the model's were {kinds[1]}. "
            "Ingest it with the same --timezone as the training store."
        )
    for role in ("targets", "past", "future"):
        source.require(getattr(schema, role), role)
    beside = {source.runs_of(name) or name: name for name in schema.future}
    for stored, name in ({name: name for name in schema.variables} | beside).items():
        units, trained = str(dataset[stored].attrs.get("units", "")), schema.scales[name].units
        if units and trained and not same_units(units, trained):
            raise UserError(f"{stored} is in {units} here, but the model was trained on {trained}.")
    return source


class StationData:
    """Features, raw inputs and observations. Stations are positions in `graph.ids`."""

    def __init__(
        self,
        schema: Schema,
        source: Source,
        hidden: np.ndarray | None = None,
        table: Callable[[Graph, Source], FeatureTable] = ResidentTable,
    ) -> None:
        # Weights do not depend on where the values ahead come from, so any model can read runs.
        runs = [name for name in schema.future if name in schema.runs or source.runs_of(name)]
        schema = schema if runs == schema.runs else replace(schema, runs=runs)
        self.schema, self.source, self._make_table = schema, source, table
        self.graph = Graph(schema, source, hidden)
        self.layout, self.columns = windows.Layout.of(schema), Columns(schema)

    @cached_property
    def table(self) -> FeatureTable:
        """The feature table, built on first use."""
        return self._make_table(self.graph, self.source)

    @cached_property
    def tiles(self) -> list[Tile]:
        """Tiles that hold each station once. All but the last have the same size."""
        return [self.graph.tile(stations) for stations in self.graph.groups]

    def window(
        self, tile: Tile, start: int, stop: int, first: int | None = None
    ) -> dict[str, np.ndarray]:
        """A network's inputs from `start` up to `stop`, to forecast at the times from `first` on."""
        return self.window_with_targets(tile, start, stop, first)[0]

    def window_with_targets(
        self, tile: Tile, start: int, stop: int, first: int | None = None
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """A window, and the targets on (station, issue time, target, lead), in one read."""
        first = start if first is None else first
        schema = self.schema
        table = self.table.read(np.maximum(tile.nodes, 0), start - 1, stop + schema.horizon)
        ahead, dates = table[:, 1 + first - start :], self.calendar(start, stop + schema.horizon)
        future, future_calendar = windows.future(schema, self.layout, ahead, dates[first - start :])
        window = tile.arrays | {
            "series": windows.series(schema, self.layout, table[:, : 1 + stop - start]),
            "calendar": dates[: stop - start],
            "future": future,
            "future_calendar": future_calendar,
            "lead_index": self.layout.lead_index(stop - first),
        }
        return window, self._by_lead(ahead[: len(tile.arrays["identity"])])

    def observed(self, stations: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The targets in their own units on (station, time, target), hidden stations included."""
        return self.table.read(stations, start, stop)[..., self.columns.observed]

    def targets(self, stations: np.ndarray, start: int, stop: int) -> np.ndarray:
        """What forecasts issued at these times aim at, on (station, issue time, target, lead)."""
        return self._by_lead(self.table.read(stations, start, stop + self.schema.horizon))

    def last_observed(self, stations: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Persistence on (station, time, target): the last value, or NaN if none is recent."""
        return self.table.read(stations, start, stop)[..., self.columns.last]

    def raw(self, names: Sequence[str], stations: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Inputs in their own units on (station, time, variable); NaN at hidden stations."""
        values = np.empty((len(stations), stop - start, len(names)), np.float32)
        for column, name in enumerate(names):
            back = self.schema.memory if name in self.schema.repair else 0
            series = self.source.read(name, start - back, stop, stations)
            if back:
                series = repair_gaps(series, self.schema.clock.per_day, self.schema.level_steps)
            values[..., column] = series[:, back:]
        values[self.graph.hidden[stations]] = np.nan
        return values

    def raw_ahead(self, stations: np.ndarray, start: int, stop: int) -> np.ndarray:
        """`future` inputs in their own units on (station, issue time, lead 0..horizon, variable)."""
        names, horizon = self.schema.future, self.schema.horizon
        values = np.empty((len(stations), stop - start, horizon + 1, len(names)), np.float32)
        for column, name in enumerate(names):
            values[..., column] = nudging.ahead(
                self.schema, self.source, name, start, stop, stations
            )
        values[self.graph.hidden[stations]] = np.nan
        return values

    def calendar(self, start: int, stop: int) -> np.ndarray:
        """Calendar features on (time, feature)."""
        first, last = start - self.source.start, stop - self.source.start
        if first < 0 or last > len(self._calendar):
            return calendar(self.schema, np.arange(start, stop))
        return self._calendar[first:last]

    @cached_property
    def restarts(self) -> np.ndarray:
        """The steps at which data begin, or resume after a long empty stretch."""
        live = self._live
        return self.source.start + np.flatnonzero(live & ~np.r_[False, live[:-1]])

    def issue_ranges(self, period: Period, whole_horizon: bool = True) -> list[tuple[int, int]]:
        """The period's issue times, without long stretches that have no target to forecast.

        With `whole_horizon`, as for training and validation, every lead lies in the period, so
        that no `future` input comes from outside it, and empty stretches are left out.
        """
        schema, steps = self.schema, np.arange(self.source.start, self.source.stop)
        ranges = []
        for span in period.ranges:
            part = Period.of(span)
            seen = np.r_[0, np.cumsum(self._target_seen & part.contains(steps))]
            near, far = (
                np.minimum(np.arange(len(steps)) + n, len(steps))
                for n in (schema.leads[0], schema.horizon + 1)
            )
            useful = (seen[far] > seen[near]) & part.contains(steps, schema.horizon * whole_horizon)
            times = steps[useful & self._live if whole_horizon else useful]
            for run in np.split(times, np.flatnonzero(np.diff(times) > schema.gap_steps) + 1):
                if run.size:
                    resumes = self.restarts[(self.restarts > run[0]) & (self.restarts <= run[-1])]
                    cuts = [int(run[0]), *resumes.tolist(), int(run[-1]) + 1]
                    ranges += list(itertools.pairwise(cuts))
        return ranges

    @cached_property
    def _calendar(self) -> np.ndarray:
        return calendar(
            self.schema, np.arange(self.source.start, self.source.stop + self.schema.horizon)
        )

    @cached_property
    def _target_seen(self) -> np.ndarray:
        return observed_times(self.source, self.schema.targets)

    @cached_property
    def _live(self) -> np.ndarray:
        """Whether any visible station has had a measured input within the last `gap_steps`."""
        schema = self.schema
        names = schema.inputs[: self.layout.measured] or schema.future
        seen = np.full(self.source.stop - self.source.start, not names)
        for name in names:  # the first variable usually settles it
            seen |= observed_times(self.source, [name], np.flatnonzero(~self.graph.hidden))
            live = trailing_sums(np.where(seen, 1.0, np.nan)[None], schema.gap_steps)[1][0] > 0
            if live.all():
                return live
        return live if names else seen

    def _by_lead(self, table: np.ndarray) -> np.ndarray:
        observed = np.ascontiguousarray(table[..., self.columns.observed])
        spans = np.lib.stride_tricks.sliding_window_view(observed, self.schema.horizon + 1, axis=1)
        return spans[..., self.schema.leads[0] :]
