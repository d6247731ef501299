"""The errors of several runs on the forecasts that all of them made, summed block by block."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np
import pandas as pd
import xarray as xr

from datamodules.common.errors import UserError, listing
from datamodules.store.units import same_units
from wlstme.evaluation import naive
from wlstme.evaluation.criteria import Criterion
from wlstme.evaluation.results import Results
from wlstme.evaluation.run_groups import issue_steps

BLOCK_STATIONS = 128
BLOCK_VALUES = 16_000_000
"""The most values, of all runs together, that are in memory at once."""
Forecast = tuple[np.ndarray, np.ndarray | None]
"""Points on (issue time, station), and what else the criterion needs of them."""


def _shared(indexes: Iterable[pd.Index], what: str, runs: Sequence[Results]) -> pd.Index:
    if (shared := reduce(lambda a, b: a[a.isin(b)], indexes)).empty:
        raise UserError(
            f"{listing([run.folder for run in runs], 4)} have no {what} in common. "
            "Compare runs on the same data and test period."
        )
    return shared


def shared_targets(runs: Sequence[Results]) -> list[str]:
    """The targets of all runs. Refuses runs with other time steps or units."""
    first = runs[0]
    targets = list(_shared((pd.Index(run.metrics) for run in runs), "target", runs))
    for run in runs:
        if run.clock != first.clock:
            ours, theirs = (f"{r.clock} in {r.clock.zone or 'local time'}" for r in (first, run))
            raise _different(first, run, f"their time steps are {ours} and {theirs}")
        for name in targets:
            ours, theirs = (r.about["targets"][name]["units"] for r in (first, run))
            if (one := first.derived.get(name)) != (other := run.derived.get(name)):
                raise _different(
                    first, run, f"{name} is the {one or 'target'} and the {other or 'target'}"
                )
            if ours and theirs and not same_units(ours, theirs):
                raise _different(first, run, f"{name} is in {ours} and in {theirs}")
    return targets


def _different(first: Results, other: Results, how: str) -> UserError:
    return UserError(
        f"{first.folder} and {other.folder} were scored on different data: {how}. "
        "Score both on one store with `wlstme evaluate --store`."
    )


def _joined_steps(folds: Sequence[Results]) -> pd.Index:
    return pd.Index(np.unique(np.concatenate([issue_steps(fold) for fold in folds])))


def _references(folds: Sequence[Results], target: str) -> list[str]:
    return min((fold.references_of(target) for fold in folds), key=len)


class Pairing:
    """One target's sums over the common forecasts, by target time, lead and station.

    Each array of sums lies on (term, ...), in the order of `terms`. A term is `count`, `observed`
    or `observed_squared`, or the losses of a replicate's position under a score, as in `0_rmse`.
    Skill goes by the absolute errors in `0_skill`, `persistence_skill` and so on. They leave out a
    derived quantity's period 0, whose measured hours no naive forecast gets.
    """

    def __init__(
        self,
        replicates: Sequence[Sequence[Results]],
        criterion: Criterion,
        where: xr.DataArray | None = None,
        held_out: bool = False,
    ) -> None:
        self.replicates, self.criterion, self.where = replicates, criterion, where
        self.target = target = criterion.target
        self._lender = max(replicates, key=lambda folds: len(_references(folds, target)))
        self.references = _references(self._lender, target)
        """The naive forecasts, which come from the first replicate that has most of them."""
        runs = [fold for folds in replicates for fold in folds]
        self.clock, stores = runs[0].clock, [run.predictions() for run in runs]
        self.issues = _shared(map(_joined_steps, replicates), "issue time", runs).to_numpy()
        self.axis = runs[0].axis(target)
        self.leads = _shared((pd.Index(r.leads(target)) for r in runs), self.axis, runs).to_numpy()
        self.aheads = [runs[0].ahead(target, self.issues, int(lead)) for lead in self.leads]
        """For each lead or period, the steps from the issue times to the target times."""
        self.horizon = max(int(np.max(ahead)) for ahead in self.aheads)
        ids = [
            pd.Index(s["station"].values[s["held_out"].values | (not held_out)].tolist())
            for s in stores
        ]
        self.ids = _shared(ids, "held-out station" if held_out else "station", runs)
        self.stations = stores[0]["lat"].sel(station=self.ids.tolist()).coords.to_dataset()
        aimed = np.zeros(self.issues[-1] - self.issues[0] + self.horizon + 1, bool)
        for ahead in self.aheads:
            aimed[self.issues - self.issues[0] + ahead] = True
        self.times = self.issues[0] + np.flatnonzero(aimed)
        """The step numbers of the target times."""
        scores = ["mae", "rmse", "skill", *[criterion.score] * criterion.is_probabilistic]
        names = ["count", "observed", "observed_squared"]
        names += [f"{name}_skill" for name in self.references]
        names += [f"{n}_{score}" for n in range(len(replicates)) for score in scores]
        self.terms, terms = {name: row for row, name in enumerate(names)}, len(names)
        self.by_time = np.zeros((terms, len(self.times), 2))
        """The last axis parts the northern stations from the southern."""
        self.by_lead = np.zeros((terms, len(self.leads)))
        self.by_station = np.zeros((terms, len(self.ids)))
        self._depth = len(self.issues) * len(replicates) * (2 + len(criterion.levels))
        """The values that one lead of one station takes."""
        series = (len(self.references) + 2) * len(aimed)
        width = int(np.clip(BLOCK_VALUES // max(self._depth, series), 1, BLOCK_STATIONS))
        for first in range(0, len(self.ids), width):
            self._add_stations(slice(first, first + width))
        if not self.by_lead[0].any():
            narrowed = "" if where is None else " at the times and stations that `where` selects"
            raise UserError(
                f"No forecast that the runs have in common has an observed {target}{narrowed}."
            )

    def _add_stations(self, stations: slice) -> None:
        ids = self.ids[stations]
        observed, criterion = self._observed(ids), self.criterion.at(ids)
        if criterion.event:
            observed = np.where(np.isnan(criterion.event.limit), np.nan, observed)
        steps = np.arange(self.issues[0], self.times[-1] + 1)
        series = {
            name: self._gather(self._lender, f"{self.target}_{name}", steps, ids)
            for name in self.references
        }
        south = self.stations["lat"].values[stations] < 0
        sides = np.stack([~south, south], axis=1).astype(float)
        for position, forecasts in enumerate(self._by_lead(ids)):
            lead = self.aheads[position]
            rows = np.searchsorted(self.times, self.issues + lead)
            references = {
                name: values[self.issues - steps[0] + naive.offset(name, lead, self.clock)]
                for name, values in series.items()
            }
            common = ~np.isnan(actual := observed[rows])
            for point, _ in forecasts:
                common &= ~np.isnan(point)
            for name, values in self._losses(criterion, actual, references, forecasts):
                if name.endswith("_skill") and (self.axis, self.leads[position]) == ("period", 0):
                    continue
                term, values = self.terms[name], np.where(common, values, 0).astype(np.float64)
                np.add.at(self.by_time[term], rows, values @ sides)
                self.by_station[term, stations] += (each := values.sum(axis=0))
                self.by_lead[term, position] += each.sum()

    def _by_lead(self, ids: pd.Index) -> Iterator[list[Forecast]]:
        """Each replicate's forecasts, a lead at a time. Several leads are read at once."""
        depth = max(1, BLOCK_VALUES // (self._depth * len(ids)))
        for first in range(0, len(self.leads), depth):
            where, blocks = (self.issues, ids, self.leads[first : first + depth]), []
            for folds in self.replicates:
                name = self.criterion.variable(folds[0])
                stored = self._gather(folds, name, *where) if name else None
                blocks.append((self._gather(folds, self.target, *where), stored))
            for i in range(len(where[2])):
                yield [(a[:, i], None if b is None else b[:, i]) for a, b in blocks]

    def _losses(
        self,
        criterion: Criterion,
        observed: np.ndarray,
        references: dict[str, np.ndarray],
        forecasts: list[Forecast],
    ) -> Iterator[tuple[str, np.ndarray]]:
        yield "count", np.ones_like(observed)
        yield "observed", observed
        yield "observed_squared", np.square(observed, dtype=np.float64)
        for name, point in references.items():
            yield f"{name}_skill", np.abs(point - observed)
        for n, (point, stored) in enumerate(forecasts):
            yield f"{n}_mae", (error := np.abs(point - observed))
            yield f"{n}_skill", error
            yield f"{n}_rmse", np.square(error)
            if criterion.is_probabilistic:
                yield f"{n}_{criterion.score}", criterion.losses(point, stored, observed)

    def _observed(self, ids: pd.Index) -> np.ndarray:
        """On (target time, station), where all runs have a value. Refuses runs that disagree."""
        first = self.replicates[0]
        observed = self._gather(first, self.target, self.times, ids)
        for folds in self.replicates[1:]:
            theirs = self._gather(folds, self.target, self.times, ids)
            if (unlike := np.argwhere(np.abs(theirs - observed) > 1e-5 * np.abs(observed))).size:
                at = tuple(unlike[0])
                raise _different(
                    first[0],
                    folds[0],
                    f"{self.target} at {ids[at[1]]} on {self.clock.label(self.times[at[0]])} is "
                    f"{observed[at]:g} and {theirs[at]:g}",
                )
            observed[np.isnan(theirs)] = np.nan
        if self.where is not None:
            axes = {"time": self.clock.times(self.times), "station": ids.tolist()}
            chosen = self.where.reindex(
                {k: axes[str(k)] for k in self.where.dims}, fill_value=False
            )
            frame = xr.DataArray(observed, dims=("time", "station"))
            observed = frame.where(chosen.drop_vars(list(chosen.coords))).values
        return observed

    def _gather(
        self,
        folds: Sequence[Results],
        name: str,
        steps: np.ndarray,
        ids: pd.Index,
        leads: np.ndarray | None = None,
    ) -> np.ndarray:
        """Forecasts on (step, lead, station), or with no leads a reference on (step, station).

        Quantiles have a last axis for the criterion's levels.
        """
        levels = list(self.criterion.levels) if name == f"{self.target}_quantiles" else []
        shape = (len(steps), len(ids)) if leads is None else (len(steps), len(leads), len(ids))
        values = np.full((*shape, len(levels)) if levels else shape, np.nan, np.float32)
        for fold in folds:
            store = fold.references() if leads is None else fold.predictions()
            rows = pd.Index(self.clock.steps(store["time"].values)).get_indexer(steps)
            index = {"time": rows[rows >= 0], "station": store.indexes["station"].get_indexer(ids)}
            if leads is not None:
                index[self.axis] = store.indexes[self.axis].get_indexer(leads)
            if levels:
                index["quantile"] = store.indexes["quantile"].get_indexer(levels)
            if (rows >= 0).any():
                found = store[name].variable.isel({k: _sliced(v) for k, v in index.items()}).values
                # Folds that are split by target time share a few issue times.
                values[rows >= 0] = np.fmax(found, values[rows >= 0]) if folds[1:] else found
        return values


def _sliced(positions: np.ndarray) -> np.ndarray | slice:
    """Zarr reads a slice far faster than a list of positions."""
    return slice(positions[0], positions[-1] + 1) if (np.diff(positions) == 1).all() else positions
