"""Station attributes that a table of measurements repeats on every row."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl

from datamodules.common.errors import UserError, listing
from datamodules.ingest.context import UNNAMED, Context
from datamodules.ingest.names import bare, matches, spelling_key, split_units, storable, usual
from datamodules.ingest.panels.panel import Panel
from datamodules.ingest.recipe import SourceRecipe
from datamodules.ingest.sentinels import Sentinels
from datamodules.ingest.tabular.blocks import LINE, CellTable
from datamodules.ingest.tabular.headers import DATE_LIKE
from datamodules.ingest.tabular.layout import ColumnRoles
from datamodules.ingest.tabular.spool import Rows
from datamodules.ingest.tabular.stations import degrees, describe

MIN_TIMES = 50
"""Numbers that keep still at each station for this many times are taken as an attribute."""
SAME_PLACE = 0.05
"""Degrees, about 5 km. A station that is moved or surveyed again stays within them."""


class Attributes:
    """Finds the columns of a source that are constant at each station."""

    def __init__(self, source: SourceRecipe, context: Context) -> None:
        self.source, self.context = source, context
        self._texts: dict[str, dict[int, str]] = defaultdict(dict)
        self._places: dict[int, str] = {}
        self._varying: set[str] = set()
        self._labels: Counter[str] = Counter()
        """How many cells each column of text has."""
        self._constants: dict[str, pd.Series] = {}

    def gather(
        self,
        table: CellTable,
        block: pl.DataFrame,
        layout: ColumnRoles,
        stations: np.ndarray,
        code: Callable[[str], int],
    ) -> None:
        """Note what a block's text columns and titles say about each station."""
        for site, about in layout.titled.items():
            for column, text in about.items() if code(site) >= 0 else ():
                self._note(column, code(site), text, table.name, layout, naming=True)
        by_row = stations[0] >= 0
        for column in [*layout.labels, *(() if by_row else layout.attributes)]:
            self._labels[column] += block[column].count()
        for column in {*layout.attributes, *layout.labels} - self._varying if by_row else ():
            cells = pl.DataFrame({"code": stations, "text": block[column], "line": block[LINE]})
            pairs = cells.drop_nulls().unique(["code", "text"], keep="first", maintain_order=True)
            for station, text, line in pairs.filter(pl.col("text").str.contains(r"\S")).iter_rows():
                self._note(column, station, text, table.at(line), layout, "station" in bare(column))
                if column in self._varying:
                    break

    def _note(
        self, column: str, station: int, text: str, place: str, layout: ColumnRoles, naming: bool
    ) -> None:
        """Keep a station's first text. Another name or place means another station."""
        self._places.setdefault(station, place)
        first, text = self._texts[column].setdefault(station, text.strip()), text.strip()
        if spelling_key(first) == spelling_key(text):
            return
        role = next((role for role in ("lat", "lon") if usual(role, [column])), None)
        moved = role and abs(degrees(first, role, place) - degrees(text, role, place)) > SAME_PLACE
        unnamed = layout.guessed and (naming or (role and layout.site == UNNAMED))
        if unnamed or (moved and not self.source.site):
            raise UserError(
                f"{place}: {column} changes from {first} to {text} within what is taken as one "
                "station. Tell the stations apart with --station or --station-in-name or, if this "
                f"is one site, {'give --site' if layout.site else f'--drop {column}'}."
            )
        if column in layout.labels:
            self._varying.add(column)
        else:
            self.context.summary.note("Took the first value where a station's changes", column)

    def advice(self) -> str:
        """What may tell apart two rows of one station and time."""
        varying = sorted(self._labels.keys() & self._varying)
        varying = [c for c in varying if not any(map(DATE_LIKE.match, self._texts[c].values()))]
        if varying:
            return (
                f"The rows may differ under {listing(varying)}. If that names the station, give "
                f"--station '{varying[0]}'; if the variable, --variable '{varying[0]}', with "
                "--value or, where the columns are stations, --station-columns."
            )
        return (
            "If they are different stations, variables or hours, see --station, --station-in-name, "
            "--variable, --case-sensitive, --time and --timezone."
        )

    def table(self, ids: list[str]) -> pd.DataFrame:
        """The stations with their attributes, in the order of their codes."""
        known = self.context.attributes
        unused = {c for c in self._labels if c in self._varying or c not in self._texts}
        if known is not None:  # a day's rows are too few to show what is constant
            unused |= {c for c in self._labels if storable(split_units(c)[0]) not in known}
        for column in sorted(unused):
            reason = "cells that are neither measurements nor attributes"
            self.context.summary.leave_out(reason, self._labels[column], column)
        cells = {
            column: [texts.get(code, "") for code in range(len(ids))]
            for column, texts in sorted(self._texts.items())
            if column not in unused
        }
        places = [self._places.get(code, "") for code in range(len(ids))]
        frame = pd.DataFrame(cells, ids, dtype=object)
        return describe(frame, places, self.source.crs, self.source.decimal)

    def watch(self, rows: Rows, names: Sequence[str]) -> None:
        """Follow which variables have had one value at each station so far."""
        for name in (name for name in names if name not in self._varying):
            ranges = pd.Series(rows[name]).groupby(rows["station"]).agg(["min", "max"]).dropna()
            known = self._constants.pop(name, ranges["min"]).combine_first(ranges["min"])
            if ranges.ne(known[ranges.index], axis=0).any(axis=None):
                self._varying.add(name)
            else:
                self._constants[name] = known

    def take_constants(self, panel: Panel, sentinels: Sentinels) -> Panel:
        """Move the variables that only tell stations apart to the attributes."""
        known, source, columns = self.context.attributes, self.source, {}
        named = [*source.keep, *(source.wind or ()), *(source.wind_components or ())]
        shown = len(panel.times) >= MIN_TIMES and bool(self._varying & panel.variables.keys())
        for name in (name for name in self._constants if name in panel.variables):
            values = self._constants[name].reindex(range(len(panel.stations))).to_numpy()
            values = sentinels.masked(name, values)
            evident = shown and pd.Series(values).nunique() > 1 and not matches(name, named)
            if evident if known is None else name in known:
                self.context.summary.note("Constant at each station, so kept as attributes", name)
                columns[name] = values.astype(str).astype(float)  # 212.335, not 212.33500671
        variables = {n: attrs for n, attrs in panel.variables.items() if n not in columns}
        return replace(panel, stations=panel.stations.assign(**columns), variables=variables)
