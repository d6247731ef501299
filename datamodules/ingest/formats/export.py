"""What a publisher's recipe works with: the file, and a table with the keys that read it."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from datamodules.common.errors import UserError
from datamodules.ingest.context import Context
from datamodules.ingest.names import lookup, require
from datamodules.ingest.recipe import SourceRecipe
from datamodules.ingest.tabular.blocks import LINE, SPARE, CellTable, Opener, Stated, TextTable
from datamodules.ingest.tabular.tables import PARQUET, table_of

HEAD_BYTES = 1 << 17
"""How far into a file its header is looked for."""
OFFSET = "utc_offset"
"""The column that gives each row's offset, so that `--timezone` only names the store's zone."""
IN_UTC = {OFFSET: pl.lit("+00:00")}

_LINE = re.compile(".*")
_SEPARATOR = re.compile(r"[\t;|,]")


@dataclass
class Export:
    """A downloaded file, a member of a zip file, or a sheet."""

    name: str
    opener: Opener
    source: SourceRecipe
    context: Context
    beside: list["Export"] = field(default_factory=list)
    """All the members of its zip file."""

    @cached_property
    def head(self) -> str:
        """The start of the file, to tell its publisher by."""
        if self._is_text:
            with self.opener() as file:
                text = file.read(HEAD_BYTES).decode(self.source.encoding, "replace")
            return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        return ",".join(self.table().columns)

    @cached_property
    def _lowered(self) -> str:
        return self.head.lower()

    @property
    def _is_text(self) -> bool:
        return not self.name.lower().endswith(PARQUET)

    def header(self, *names: str) -> int | None:
        """The number of the first line that has all these column names."""
        text = self._lowered
        for _, found in zip(
            range(20), re.finditer(re.escape(names[0].lower()), text), strict=False
        ):
            start = text.rfind("\n", 0, found.start()) + 1
            if _is_header(_LINE.match(text, start)[0], names):  # type: ignore[index]
                return text.count("\n", 0, start) + 1
        return None

    def table(self, *names: str, **dialect: Any) -> CellTable:
        """The table under the header that has these names. The user's dialect wins."""
        if names and self._is_text and (line := self.header(*names)):
            dialect["header"] = line
        given = {
            key: value for key, value in dialect.items() if key not in self.source.model_fields_set
        }
        table = table_of(self.name, self.opener, self.source.model_copy(update=given), names)
        for name in names:
            require(name, table.columns, self.name)
        self.source.met.update(table.columns)
        return table

    def lines(self, encoding: str | None = None) -> list[str]:
        """The whole text."""
        encoding = encoding or self.source.encoding
        try:
            with io.TextIOWrapper(self.opener(), encoding) as text:
                return text.read().removeprefix("\ufeff").split("\n")
        except UnicodeError:
            raise UserError(f"{self.name} is not {encoding} text. Give --encoding.") from None

    def sections(self, *headers: Sequence[str]) -> list[CellTable]:
        """The tables that follow one another, each under one of these headers."""
        if not self._is_text:
            return [self.table(*headers[0])]
        lines = self.lines()
        words = re.compile("|".join(re.escape(names[0]) for names in headers), re.I)
        starts = [
            i
            for i, line in enumerate(lines)
            if words.search(line) and any(_is_header(line, names) for names in headers)
        ]
        if not starts:
            raise UserError(f"{self.name} has no column '{headers[0][0]}'.")
        ends = [*starts[1:], len(lines)]
        return [self.part(lines[a:b], a) for a, b in zip(starts, ends, strict=True)]

    def part(self, lines: list[str], above: int) -> CellTable:
        """Some of the file's lines, a header first, as a table."""
        text = "\n".join("" if line.lstrip('"').startswith("#") else line for line in lines)
        found = _SEPARATOR.search(lines[0])
        how = {"encoding": "utf-8", "header": 1, "separator": found[0] if found else " "}
        data = text.encode()
        table = TextTable(
            self.name, lambda: io.BytesIO(data), self.source.model_copy(update=how), ()
        )
        self.source.met.update(table.columns)
        return Described(table, add={LINE: pl.col(LINE) + above})

    @property
    def decimal(self) -> str:
        """The mark in a file with semicolons. No publisher groups digits; a spreadsheet may
        have put in commas."""
        return "," if re.search(r';[" ]*-?\d+,\d', self.head) else "."


def _is_header(line: str, names: Sequence[str]) -> bool:
    cells = _SEPARATOR.split(line) if _SEPARATOR.search(line) else line.split()
    return {name.lower() for name in names} <= {cell.strip('#"\xa0 ').lower() for cell in cells}


class Described(CellTable):
    """A table as the general reader should see it, and the recipe's `keys` that read it.

    Each block goes through `reshape`, gains the columns in `add`, and takes the names in `rename`.
    A publisher states its codes, so by default every other number is `measured`.
    """

    def __init__(
        self,
        table: CellTable,
        stated: Stated | None = None,
        *,
        reshape: Callable[[pl.DataFrame], pl.DataFrame] = lambda block: block,
        add: dict[str, pl.Expr] | None = None,
        rename: dict[str, str] | None = None,
        **keys: Any,
    ) -> None:
        self.name, self.separator, self.floats = table.name, table.separator, set()
        self.stated = stated or Stated()
        self.keys: dict[str, Any] = {"measured": ["*"]} | keys
        self._table, self._reshape, self._rename = table, reshape, rename or {}
        self._add = {lookup(name, table.columns) or name: c for name, c in (add or {}).items()}
        units = {name.lower(): text for name, text in self.stated.units.items()}
        self.stated.units = {c: units.get(c.lower(), "") for c in table.columns} | self.stated.units
        empty = self._changed(_no_rows(table))
        self.columns = [column for column in empty.columns if column not in (LINE, SPARE)]

    def _changed(self, block: pl.DataFrame) -> pl.DataFrame:
        return self._reshape(block).with_columns(**self._add).rename(self._rename)

    def blocks(self) -> Iterator[pl.DataFrame]:
        for block in self._table.blocks():
            self.done = self._table.done
            yield self._changed(block)

    def at(self, line: int) -> str:
        return self._table.at(line)

    def refuse_wide_rows(self, block: pl.DataFrame) -> None:
        back = {new: old for old, new in self._rename.items()}
        self._table.refuse_wide_rows(block.rename(back))


def cells(table: CellTable, *names: str) -> pl.Expr:
    """The stripped text of the first of these columns that the table has."""
    return pl.col(column(table, *names)).str.strip_chars()


def column(table: CellTable, *names: str) -> str:
    """The first of these columns that the table has, as it spells it."""
    found = (lookup(name, table.columns) for name in names)
    return next(filter(None, found), None) or require(names[0], table.columns, table.name)


def first_rows(table: CellTable) -> pl.DataFrame:
    """The table's first block, which may have no rows."""
    return next(table.blocks(), _no_rows(table))


def _no_rows(table: CellTable) -> pl.DataFrame:
    schema = dict.fromkeys([*table.columns, SPARE], pl.String()) | {LINE: pl.UInt32()}
    return pl.DataFrame(schema=schema)


def all_rows(table: CellTable) -> pl.DataFrame:
    """A small table's cells, stripped, without its empty rows."""
    rows = pl.concat([first_rows(table).clear(), *table.blocks()]).select(table.columns)
    rows = rows.select(pl.all().str.strip_chars().fill_null(""))
    return rows.filter(pl.any_horizontal(pl.all() != ""))


def by_name(groups: dict[str, str]) -> dict[str, str]:
    """`{"m/s": "WSPD GST"}` as each name's own entry."""
    return {name: value for value, names in groups.items() for name in names.split()}
