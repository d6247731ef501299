"""Telling a file's publisher, and reading it by that publisher's recipe."""

import importlib
import pkgutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from datamodules.common.errors import UserError, listing
from datamodules.ingest.context import Context
from datamodules.ingest.formats import publishers
from datamodules.ingest.formats.export import OFFSET, Described, Export
from datamodules.ingest.names import TIME_NAMES, matches
from datamodules.ingest.panels.panel import Panel
from datamodules.ingest.recipe import SourceRecipe
from datamodules.ingest.tabular.reading import read_tables
from datamodules.ingest.tabular.stations import describe
from datamodules.ingest.tabular.tables import Pending, parts_of, table_of

GENERAL = "table"
"""The format that turns the publishers' recipes off."""
LAYOUT_KEYS = ("variable", "value", "station_columns", "columns", "flags", "issued")
"""Whoever gives one of these describes the table, so no publisher is looked for."""
ADDED_KEYS = ("missing", "measured", "drop")
"""The user's entries join the publisher's here. Elsewhere they replace them."""


@cache
def formats() -> dict[str, ModuleType]:
    """Each publisher's recipe by its name."""
    return {
        found.name.replace("_", "-"): importlib.import_module(f"{publishers.__name__}.{found.name}")
        for found in pkgutil.iter_modules(publishers.__path__)
    }


class Tables:
    """The tables of one source, sorted by the keys that read them."""

    def __init__(self, source: SourceRecipe, context: Context) -> None:
        self.source, self.context = source, context
        self.format = source.format and source.format.lower().replace("_", "-")
        if self.format and self.format not in (*formats(), GENERAL):
            raise UserError(
                f"--format: '{source.format}' is unknown. Choose from "
                f"{listing([*formats(), GENERAL], 30)}."
            )
        self._general: list[list[Pending]] = []
        self._plain: list[Export] = []
        self._size = 0
        self._described: dict[str, list[Described]] = {}

    def add_table(self, table: Pending) -> None:
        """Take a table that is no file."""
        self._general.append([table])

    def add_file(self, path: Path) -> None:
        """Take a file. Of a zip file with a publisher's data, the rest is passed over."""
        exports = _exports(path, self.source, self.context)
        names = [self._format_of(export) for export in exports]
        if not any(names) and self.format not in (None, GENERAL):
            names = [self.format] * len(exports)
        if self.source.first_time or self.source.step:
            raise UserError(f"--first-time and --step are for arrays, and {path} is a table.")
        if not any(names):
            usual = [*TIME_NAMES, *self.source.time]
            self._general.append(
                [partial(table_of, e.name, e.opener, e.source, usual) for e in exports]
            )
            self._plain += [replace(export, beside=[]) for export in exports]  # without their heads
            self._size += path.stat().st_size
            return
        for export, name in zip(exports, names, strict=True):
            if name:
                self._add_export(export, name)
            else:
                self.context.summary.note("Passed over beside the data", Path(export.name).name)

    def _add_export(self, export: Export, name: str) -> None:
        self.context.summary.note("Read in the format", name)
        with _naming_format(name):
            self._described.setdefault(name, []).extend(formats()[name].read(export))

    def _format_of(self, export: Export) -> str | None:
        described = any(getattr(self.source, key) for key in LAYOUT_KEYS)
        if self.format == GENERAL or (described and not self.format):
            return None
        candidates = [self.format] if self.format else formats()
        return next((name for name in candidates if _passes(export, name, "recognises")), None)

    def panels(self) -> list[Panel]:
        """Read them all."""
        panels = []
        for name, tables in self._described.items():
            alike: dict[str, list[Described]] = {}
            with _naming_format(name):
                for table in getattr(formats()[name], "together", list)(tables):
                    self._follow_store(table)
                    alike.setdefault(repr(table.keys), []).append(table)
                for group in alike.values():  # as one file's, so that an empty one is passed over
                    pending: list[Pending] = [
                        partial(lambda table: table, table) for table in group
                    ]
                    recipe = _with_defaults(self.source, group[0].keys)
                    panels += read_tables([pending], 0, recipe, self.context)
        if self._general:
            try:
                panels += read_tables(self._general, self._size, self.source, self.context)
            except UserError as error:
                raise UserError(f"{error}{self._suggestion(str(error))}") from None
        return panels

    def _follow_store(self, table: Described) -> None:
        """A store that has this download's variables without a zone has its times as written."""
        context, names = self.context, map(self.source.new_name, table.columns)
        if context.unzoned and not self.source.timezone and context.units.keys() & names:
            context.summary.note("The store has no zone, so the times stay as they are written")
            table.stated.zone, table.keys["drop"] = None, [*table.keys.get("drop", ()), OFFSET]

    def _suggestion(self, message: str) -> str:
        """Name the format of the file that the general reader refused."""
        for export in (export for export in self._plain if export.name in message):
            for name in formats() if self.format != GENERAL else ():
                if _passes(export, name, "recognises") or _passes(export, name, "resembles"):
                    return f" If this is a download in the format {name}, give --format {name}."
        return ""


def read_sites(path: str, source: SourceRecipe, context: Context) -> pd.DataFrame | None:
    """A publisher's own list of stations, or None for any other table."""
    for export in _exports(Path(path), source, context)[:1] if source.format != GENERAL else ():
        for name in formats():
            if (cells := _passes(export, name, "sites")) is not None:
                cells = cells.fill_null("").unique("station", keep="last", maintain_order=True)
                table = pd.DataFrame(cells.to_dict(as_series=False), dtype=object)
                return describe(table.set_index("station"), [path] * len(table), None)
    return None


def _exports(path: Path, source: SourceRecipe, context: Context) -> list[Export]:
    exports: list[Export] = []
    exports += [Export(*part, context, exports) for part in parts_of(path, source)]
    return exports


def _passes(export: Export, name: str, test: str) -> Any:
    """The answer of a recipe's function. A file that does not open is the general reader's."""
    try:
        export.head  # noqa: B018
    except (UserError, OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile):
        export.head = ""
    return getattr(formats()[name], test, lambda _: None)(export)


def _with_defaults(source: SourceRecipe, keys: dict[str, Any]) -> SourceRecipe:
    """The user's recipe, with a publisher's keys where it is silent."""
    defaults = SourceRecipe.parse({key: value for key, value in keys.items() if value})
    update = {key: getattr(defaults, key) for key in keys.keys() - source.model_fields_set}
    wanted = [*source.keep, *source.attributes]
    defaults.drop[:] = [p for p in defaults.drop if not any(matches(name, [p]) for name in wanted)]
    update |= {key: [*getattr(source, key), *getattr(defaults, key)] for key in ADDED_KEYS}
    update["read_as"] = defaults.read_as | source.read_as
    if source.site or source.station_in_name:
        update.pop("station", None)
    return source.model_copy(update=update)


@contextmanager
def _naming_format(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        way_out = f"The file is read in the format {name}; --format {GENERAL} turns that off."
        raise UserError(f"{error} ({way_out})") from None
