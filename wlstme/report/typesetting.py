"""A comparison's tables for the terminal, and as Markdown, LaTeX and CSV."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from datamodules.common.console import console
from wlstme.evaluation import naive
from wlstme.evaluation.comparison import Comparison
from wlstme.evaluation.criteria import TITLES
from wlstme.evaluation.results import as_text
from wlstme.report.terminal import plain_table
from wlstme.report.wording import figure

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


class Sheet(NamedTuple):
    """A table of plain text. Its first column names the model."""

    title: str
    header: list[str]
    rows: list[list[str]]


def sheets(result: Comparison, narrow: bool = False) -> list[Sheet]:
    """For each target, the ranking and the scores by season. `narrow` ones have fewer intervals."""
    found, score = [], result.score
    for target, ranking in result.overall.groupby("target", sort=False):
        name = f"{target} in {units}" if (units := result.units[target]) else target
        size = abs(ranking[score].iloc[0])
        digits = int(np.clip(3 - np.floor(np.log10(size)), 0, 8)) if size > 0 else 3
        found.append(_ranking(f"{name}, {result.period}", ranking, score, digits, narrow))
        seasons = result.by_season[result.by_season["target"] == target]
        if len(names := list(seasons["season"].unique())) > 1:
            cells = seasons.set_index(["model", "season"])
            cells = cells.assign(**{f"{score}_low": np.nan}) if narrow else cells
            rows = [
                [model, *(_ranged(cells.loc[model, n], score, f".{digits}f") for n in names)]
                for model in ranking["model"]
            ]
            found.append(Sheet(f"{name}: {TITLES[score]} by season", ["model", *names], rows))
    return found


def _ranking(title: str, ranking: pd.DataFrame, score: str, digits: int, narrow: bool) -> Sheet:
    form, top = f".{digits}f", ranking.iloc[0]
    rows = []
    for _, row in ranking.iterrows():
        is_base = row["model"] == row["against"]
        cells = {"model": row["model"], "seeds": str(row["seeds"])}
        cells[TITLES[score]] = _ranged(row, score, form)
        if "median_nse" in row:
            cells["median NSE"] = figure(row["median_nse"], form)
        if not narrow:
            other = "rmse" if score == "mae" else "mae"
            cells[TITLES[other]] = figure(row[other], form if score in ("mae", "rmse") else "#.4g")
        cells["skill"] = figure(row["skill_naive"], ".1%")
        if not narrow:
            cells["over"] = naive.LABELS.get(row["naive"], "")
        cells[f"against {top['against']}"] = (
            "" if is_base else _ranged(row, "difference", f"+{form}")
        )
        cells["p"] = "" if is_base else _p_text(row["p_value"])
        rows.append(cells if narrow else cells | {"stations won": str(row["wins"])})
    title = f"{title}: {top['count']:,} forecasts in common"
    return Sheet(title, list(rows[0]), [list(cells.values()) for cells in rows])


def _ranged(row: Any, key: str, form: str) -> str:
    value, low, high = (figure(row[f"{key}{end}"], form) for end in ("", "_low", "_high"))
    return value if low == "-" else f"{value} [{low}, {high}]"


def _p_text(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else figure(p_value, ".3f")


def print_comparison(result: Comparison) -> None:
    """Print the tables."""
    out = console(stderr=False)
    narrow = out.width < 130
    for sheet in sheets(result, narrow):
        out.print(f"\n{sheet.title}", soft_wrap=True)
        out.print(plain_table(sheet.header, sheet.rows))
    out.print(f"\n{result.note}\n{result.warning}".rstrip())


def markdown(result: Comparison) -> str:
    """The tables as GitHub Markdown."""

    def text(value: str) -> str:
        return re.sub(r"([\\`*_|<>&$~#@]|(?<=\])\()", r"\\\1", " ".join(value.split()))

    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(text, cells))} |"

    parts = []
    for sheet in sheets(result):
        rule = "|:--|" + "--:|" * (len(sheet.header) - 1)
        parts += [f"### {text(sheet.title)}", ""]
        parts += [line(sheet.header), rule, *map(line, sheet.rows), ""]
    return "\n".join([*parts, text(f"{result.note} {result.warning}"), ""])


def latex(result: Comparison) -> str:
    """The tables as LaTeX floats that need no package."""

    def text(value: str) -> str:
        return " ".join(value.split()).translate(str.maketrans(_LATEX))

    def line(cells: list[str]) -> str:
        numbers = [re.sub(r"(?<![\w-])-(?=\d+\.)", "$-$", text(cell)) for cell in cells[1:]]
        return " & ".join([text(cells[0]), *numbers]) + r" \\"

    parts = [f"% {text(result.note)}"]
    for sheet in sheets(result):
        caption = text(f"{sheet.title}. {result.warning}" if result.warning else sheet.title)
        parts += [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        parts += [rf"\begin{{tabular}}{{l{'r' * (len(sheet.header) - 1)}}}", r"\hline"]
        parts += [line(sheet.header), r"\hline", *map(line, sheet.rows), r"\hline"]
        parts += [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(parts)


def csv(result: Comparison) -> str:
    """All figures in one long table; the column `by` says what a row is about."""
    parts = {"overall": result.overall, "season": result.by_season}
    parts |= {"lead": result.by_lead, "station": result.by_station, "time": result.by_time}
    whole = {name: part.astype(object) for name, part in parts.items()}  # or counts turn to floats
    table = pd.concat(whole, names=["by"]).reset_index(level="by").reset_index(drop=True)
    for name in ("target", "model", "against", "station"):
        table[name] = as_text(table[name].dropna())
    keys = ["by", "target", "season", "lead", "station", "time", "model"]
    return table[[*keys, *table.columns.drop(keys)]].to_csv(index=False, lineterminator="\n")
