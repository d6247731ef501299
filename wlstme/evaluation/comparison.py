"""Ranking runs on the forecasts that they have in common, with intervals and tests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from datamodules.common.errors import UserError
from wlstme.evaluation import criteria, naive
from wlstme.evaluation.accumulator import SEASONS, season_of
from wlstme.evaluation.pairing import Pairing
from wlstme.evaluation.run_groups import RunGroup
from wlstme.evaluation.significance import Estimate, Losses, estimate, holm

MOST_STRETCHES = 2_000
"""Longer series of errors are summed in longer stretches, which bounds the bootstrap's work."""
PARTS = 12
"""The parts of the period in `by_time`, unless the runs have folds."""


@dataclass(frozen=True)
class Comparison:
    """Tables with a row for each target and model, and for each season, lead, station or time.

    A derived quantity's `lead` is its period.
    """

    overall: pd.DataFrame
    by_season: pd.DataFrame
    by_lead: pd.DataFrame
    by_station: pd.DataFrame
    by_time: pd.DataFrame
    score: str
    """What `rank`, `difference`, `p_value`, `best` and `wins` are about."""
    units: dict[str, str]
    period: str
    note: str
    warning: str = ""
    """Which models read observed weather in place of a forecast."""


class RankingTables:
    """One target's tables from its sums."""

    def __init__(self, pairing: Pairing, models: list[RunGroup]) -> None:
        self.pairing, self.score = pairing, pairing.criterion.score
        self.scores = list(dict.fromkeys(["mae", "rmse", self.score]))
        self.models = {model.label: model for model in models}
        self.positions, first = {}, 0
        for model in models:
            self.positions[model.label] = range(first, first := first + len(model.replicates))

    def all(self, against: str | None) -> tuple[pd.DataFrame, ...]:
        """The tables overall, and by season, lead, station and time."""
        pairing = self.pairing
        overall = self._ranking(pairing.by_time.sum(axis=2), against)
        if overall.empty:
            raise UserError(
                f"{pairing.target} never varies, so it has no NSE. Rank by mae or rmse."
            )
        seasons = season_of(pairing.clock, pairing.times, np.array([1, -1]))
        by_season = {
            name: self._ranking(sums, overall["against"].iloc[0])
            for position, name in enumerate(SEASONS)
            if (sums := (pairing.by_time * (seasons == position)).sum(axis=2))[0].any()
        }
        places = {name: pairing.stations[name].values for name in ("lat", "lon")}
        by_station = self._plain(pairing.by_station, {"station": pairing.ids} | places)
        signed = criteria.sign(self.score) * by_station[self.score]
        by_station["best"] = signed == signed.groupby(by_station["station"]).transform("min")
        if self.score == "nse":
            overall["median_nse"] = overall["model"].map(
                by_station.groupby("model")["nse"].median()
            )
        overall["wins"] = overall["model"].map(by_station.groupby("model")["best"].sum())
        return (
            overall,
            pd.concat(by_season, names=["season"]).reset_index(level="season"),
            self._plain(pairing.by_lead, {"lead": pairing.leads}),
            by_station,
            self._by_time(dict(zip(overall["model"], overall["naive"], strict=True))),
        )

    def _by_time(self, rivals: dict[str, str]) -> pd.DataFrame:
        """A row for each fold, or else for each of a few equal parts, named by its start.

        A model keeps its rival throughout, as nobody knows beforehand which will be best in a part.
        """
        pairing, times = self.pairing, self.pairing.times
        folds = max(pairing.replicates, key=len)
        starts = np.sort([fold.span[0] for fold in folds])
        if len(folds) == 1:
            starts = np.unique(np.linspace(times[0], times[-1] + 1, PARTS + 1)[:-1].astype(int))
        parts = np.searchsorted(starts[1:], times, side="right")
        sums = [np.bincount(parts, row, len(starts)) for row in pairing.by_time.sum(axis=2)]
        return self._plain(np.array(sums), {"time": pairing.clock.times(starts)}, rivals)

    def _term(self, sums: np.ndarray, name: str) -> np.ndarray:
        return sums[self.pairing.terms[name]]

    def _losses(self, sums: np.ndarray, label: str, score: str) -> np.ndarray:
        """A model's sums on (seed, ...). NSE is made from the squared errors."""
        term = "rmse" if score == "nse" else score
        return np.array([self._term(sums, f"{n}_{term}") for n in self.positions[label]])

    def _deviations(self, sums: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """The summed squares of the observations about a mean."""
        total, squares = self._term(sums, "observed"), self._term(sums, "observed_squared")
        return squares - 2 * mean * total + mean**2 * sums[0]

    def _fair(self, label: str) -> list[str]:
        """The naive forecasts that knew no more than a model."""
        return naive.fair(self.pairing.references, self.models[label].first.about["target_history"])

    def _skill(self, sums: np.ndarray, label: str, rivals: list[str]) -> np.ndarray:
        """The share of the best rival's MAE that a model removes."""
        theirs = [self._term(sums, f"{name}_skill") for name in rivals]
        least = np.min(theirs or [np.nan * sums[0]], axis=0)
        return 1 - self._losses(sums, label, "skill").mean(axis=0) / _positive(least)

    def _plain(
        self, sums: np.ndarray, keys: dict[str, Any], rivals: dict[str, str] | None = None
    ) -> pd.DataFrame:
        counts, parts = _positive(sums[0]), []
        spread = self._deviations(sums, self._term(sums, "observed") / counts)
        spread = np.where(spread > 1e-13 * self._term(sums, "observed_squared"), spread, np.nan)
        for label in self.models:
            columns = {"model": label, "count": sums[0].astype(int)}
            for name in self.scores:
                losses = self._losses(sums, label, name)
                means = 1 - losses / spread if name == "nse" else losses / counts
                columns[name] = (np.sqrt(means) if name == "rmse" else means).mean(axis=0)
            fair = [name for name in self._fair(label) if not rivals or name == rivals[label]]
            columns["skill_naive"] = self._skill(sums, label, fair)
            parts.append(pd.DataFrame(keys).assign(**columns))
        table = pd.concat(parts)
        return table[table["count"] > 0].reset_index(drop=True)

    def _stretches(self, sums: np.ndarray) -> np.ndarray:
        """Sums over stretches of a day, or of the horizon if that is longer. Empty ones go."""
        pairing, used = self.pairing, sums[0] > 0
        length = max(pairing.clock.per_day, pairing.horizon, used.sum() // MOST_STRETCHES)
        stretch = pairing.times[used] // length
        return np.add.reduceat(sums[:, used], np.unique(stretch, return_index=True)[1], axis=1)

    def _ranking(self, by_time: np.ndarray, against: str | None) -> pd.DataFrame:
        sums = self._stretches(by_time)
        count, sign = sums[0].sum(), criteria.sign(self.score)
        spread = self._deviations(sums, self._term(sums, "observed").sum() / count)
        if self.score == "nse" and not spread.sum() > 0:
            return pd.DataFrame()
        losses = {
            label: {
                name: Losses(
                    self._losses(sums, label, name),
                    spread if name == "nse" else sums[0],
                    root=name == "rmse",
                )
                for name in self.scores
            }
            for label in self.models
        }
        order = sorted(losses, key=lambda label: losses[label][self.score].scores().mean())
        against, rows, totals = against or order[0], [], sums.sum(axis=1)
        for rank, label in enumerate(order, 1):
            own, seeds = losses[label], len(self.positions[label])
            row = {"model": label, "rank": rank, "seeds": seeds, "count": int(count)}
            for name in self.scores:
                found = estimate(own[name])
                row |= _columns(name, _turned(found, 1) if name == "nse" else found)
                row[f"{name}_seed_std"] = pd.Series(own[name].scores()).std()
            fair = self._fair(label)
            row["naive"] = min(
                fair, key=lambda n: float(self._term(totals, f"{n}_skill")), default=None
            )
            for key, rivals in {"skill": ["persistence"], "skill_naive": fair}.items():
                row[key] = float(self._skill(totals, label, rivals))
            found = Estimate(0.0, np.nan, np.nan, np.nan)
            if label != against:
                found = estimate(own[self.score], losses[against][self.score])
                found = found if sign > 0 else _turned(found, 0)
            row |= {"against": against, **_columns("difference", found), "p_value": found.p_value}
            rows.append(row | {"observed_future": bool(self.models[label].observed_future)})
        table = pd.DataFrame(rows)
        return table.assign(p_holm=holm(table["p_value"].to_numpy()))


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)


def _turned(found: Estimate, origin: float) -> Estimate:
    """`origin` less an estimate."""
    return Estimate(origin - found.value, origin - found.high, origin - found.low, found.p_value)


def _columns(name: str, found: Estimate) -> dict[str, float]:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
