"""What the figures of a run read: one target of one folder of results."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from datamodules.common.errors import UserError, listing
from datamodules.common.files import read_versioned
from wlstme.evaluation.events import Event
from wlstme.evaluation.results import Results
from wlstme.report import wording
from wlstme.report.figures.figure import FigureData
from wlstme.report.figures.maps import Basemap
from wlstme.runs.folder import Run

EXPLANATION_FILE = "explanation.json"
EXPLANATION_VERSION = 1
READ_VALUES = 4_000_000
SCORES = {
    "mae": ("MAE", "Mean absolute error; lower is better."),
    "skill_naive": ("Skill", "The share of the best naive forecast's MAE that is removed."),
    "skill": ("Gain on persistence", "The share of persistence's MAE that is removed."),
    "rmse": ("RMSE", "Root mean squared error; lower is better."),
    "bias": ("Bias", "Mean forecast less mean observation."),
    "correlation": ("Correlation", "Of forecasts with observations; 1 is perfect."),
    "nse": ("NSE", "Nash-Sutcliffe efficiency; 1 is perfect, and 0 no better than the mean."),
    "kge": ("KGE", "Kling-Gupta efficiency; 1 is perfect."),
}


class Scored:
    """A run's stored results for one target, by default the first.

    `run` is a run's folder, or one of its folders of results, such as `RUN/evaluations/NAME`.
    """

    def __init__(self, run: str | os.PathLike[str], target: str | None = None) -> None:
        folder = Path(os.path.abspath(run))
        homes = [home for home in (folder, *folder.parents[:2]) if Run(home).record.is_file()]
        alone = not homes and (folder / "about.json").is_file()
        self.run = Run(homes[0] if homes else run)
        self.record = {} if alone else self.run.read_record()
        """The run's own record, or nothing for results that lie in no run."""
        self.results = Results(folder if alone or folder != homes[0] else self.run.test)
        self.about, self.clock = self.results.about, self.results.clock
        self.target = wording.one_of(target, self.results.metrics, "target")
        self.metrics = self.results.metrics[self.target]
        self.units = wording.unit_text(self.about["targets"][self.target]["units"])
        self.quantity = wording.with_units(self.target, self.units)
        self.events: list[str] = self.about["targets"][self.target]["events"]
        self.leads: list[int] = self.results.leads(self.target)
        """For a derived quantity, its periods."""
        self.derived = self.results.derived.get(self.target)
        self.levels, self.fair = self.results.levels(self.target), self.results.fair_of(self.target)
        self.model: str = self.about["model"].rpartition(".")[2]
        self.apart: int = self.about["stride"] * self.about["every"]
        """The steps between stored issue times."""
        self._tables: dict[str, pd.DataFrame] = {}

    def table(self, by: str) -> pd.DataFrame:
        """This target's rows of one of the results' tables."""
        if by not in self._tables:
            table = self.results.table(by)
            self._tables[by] = table[table["target"] == self.target].reset_index(drop=True)
        return self._tables[by]

    @cached_property
    def stations(self) -> list[str]:
        """The station ids, in the order of the station table and the predictions."""
        return self.table("station")["station"].tolist()

    @cached_property
    def basemap(self) -> Basemap:
        """The map of the stations; false if none has coordinates."""
        return Basemap(self.stations, self.table("station")["lat"], self.table("station")["lon"])

    @cached_property
    def station_rows(self) -> FigureData:
        """The stations with their `SCORES`, which all maps share so that a page holds them once."""
        return self.basemap.rows(**dict(self.table("station")[["held_out", *SCORES]].items()))

    @cached_property
    def typical(self) -> int:
        """The position of a well-observed station whose error is the median of theirs."""
        count, mae = self.table("station")["count"], self.table("station")["mae"]
        ranked = mae[count >= count.max() / 2].sort_values().index
        return int(ranked[len(ranked) // 2])

    @cached_property
    def explanation(self) -> dict[str, Any]:
        """What training stored about the model's use of its inputs, or nothing."""
        path = self.run.folder / EXPLANATION_FILE
        return read_versioned(path, EXPLANATION_VERSION) if path.is_file() else {}

    @cached_property
    def limits(self) -> list[tuple[str, np.ndarray]]:
        """Each event's threshold at each station, with a label if it is the station's own."""
        found, stored = [], self.results.predictions()
        for event in map(Event.named, self.events):
            own = (
                stored[f"{self.target}_threshold_{event.name}"].values
                if event.label
                else event.value
            )
            label = f"Threshold: {event.text.partition(' ')[2]}" * bool(event.label)
            found.append((label, np.full(len(self.stations), own, float)))
        return found

    def lead_name(self, lead: int) -> str:
        """As in `6 h ahead`, or `period 1` of a derived quantity."""
        return f"period {lead}" if self.derived else f"{wording.lead_text(lead, self.clock)} ahead"

    def rows(self, lead: int) -> np.ndarray:
        """The row among the observations that each stored forecast of a lead is for."""
        return self.issues + self.results.ahead(self.target, self.steps[0] + self.issues, lead)

    def warn_at(self, event: str) -> float:
        """The chance from which a forecast of an event counts as a warning."""
        trained = self.record.get("resolved", {}).get("evaluation", {}).get("warn_at") or 0.5
        return self.about["targets"][self.target].get("warn_at", {}).get(event, trained)

    def lead(self, lead: int | None) -> int:
        """A lead that the results hold; by default the last."""
        if lead is not None and lead not in self.leads:
            raise UserError(f"The results have no lead {lead}, only {listing(self.leads, 24)}.")
        return self.leads[-1] if lead is None else lead

    @cached_property
    def steps(self) -> np.ndarray:
        """The step number of each row of the observations."""
        return self.clock.steps(self.results.references()["time"].values)

    @cached_property
    def issues(self) -> np.ndarray:
        """The row among the observations of each stored issue time."""
        return self.clock.steps(self.results.predictions()["time"].values) - self.steps[0]

    def groups(self, times: int) -> Iterator[slice]:
        """The stations, in groups whose values at this many times can be read at once."""
        size = max(1, READ_VALUES // times)
        return (slice(first, first + size) for first in range(0, len(self.stations), size))

    def observed(self, stations: slice, first: int = 0) -> np.ndarray:
        """Observations on (station, time), from the row `first` on."""
        variable = self.results.references().variables[self.target]
        return variable.isel(time=slice(first, None), station=stations).values.T

    def forecast(
        self, lead: int, stations: slice, first: int = 0, quantiles: bool = False
    ) -> np.ndarray:
        """One lead's forecasts at the times that they are for, on (station, time[, quantile]).

        Of a derived quantity's many forecasts for one period, the earliest is taken.
        """
        rows = self.rows(lead)
        kept = slice(*map(int, np.searchsorted(rows, [first, len(self.steps)])))
        variable = self.results.predictions().variables[self.target + "_quantiles" * quantiles]
        values = variable[kept, self.leads.index(lead), stations].values
        made = np.flatnonzero(np.isfinite(values).any(axis=tuple(range(1, values.ndim))))
        rows, earliest = np.unique(rows[kept][made], return_index=True)
        placed = np.full((len(self.steps) - first, *values.shape[1:]), np.nan, np.float32)
        placed[rows - first] = values[made[earliest]]
        return placed.swapaxes(0, 1)


RunLike: TypeAlias = str | os.PathLike[str] | Scored


def scored(run: RunLike) -> Scored:
    """The results that a path or a `Scored` stands for."""
    return run if isinstance(run, Scored) else Scored(run)
