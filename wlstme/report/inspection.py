"""`inspect`: what a store holds, what looks wrong in it, and a config to start from."""

import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from datamodules.config import MAX_VARIABLES
from datamodules.console import console, say
from datamodules.errors import UserError, listing
from datamodules.source import Source
from datamodules.store import MISSING_CODES, StoreLike, closing_files, open_store
from wlstme.evaluation.summary import figure, plain_table
from wlstme.report import store_figures, wording
from wlstme.report.figure import Figure
from wlstme.report.page import Choice, Section, Table, Text, page_path, write_page
from wlstme.report.store_summary import summarise
from wlstme.runs import as_yaml

USUAL_TARGETS = [r"pm ?2[._]?5", r"discharge|flow|^q(obs)?$", r"concentration", r"^no2", r"t_?min"]
LEAST_COVERAGE = 0.2
"""A suggested input has at least this share of the target's values."""
MOST_DRAWN_VALUES = 300_000


@closing_files()
def inspect(store: StoreLike, out: str | os.PathLike[str] | None = None) -> xr.Dataset:
    """Print a summary of a store and a starter config, write them as a page, and return the summary."""
    path = None if out is None else page_path(out)
    source = Source(dataset := open_store(store), codes=())
    if not source.measured() or not source.stations:
        raise UserError(
            f"The store has no numbers on (time, station); it holds "
            f"{listing(dataset.data_vars) or 'nothing'}. Convert it with `wlstme ingest`."
        )
    summary = summarise(source)
    location = "STORE" if isinstance(store, xr.Dataset) else os.fspath(store)
    config = starter_config(summary, source, location)
    summary.attrs["config"] = as_yaml(config)
    overview, tables = _overview(source), [_variables(summary), _findings(summary)]
    _print(overview, tables, summary.attrs["config"])
    if path:
        config["data"]["store"] = name = wording.file_name(location)
        write_page(
            path,
            f"The store {name}",
            overview[0],
            {"": _sections(summary, overview, tables, config)},
        )
        say(f"The page is {path}")
    return summary


def starter_config(summary: xr.Dataset, source: Source, store: str) -> dict[str, Any]:
    """A guess at an experiment. Only issued weather runs go under `future`, so that nothing leaks."""
    counts = summary["count"].sum("station").to_series()
    varying = summary["highest"].fillna(-np.inf).max("station") > summary["lowest"].fillna(
        np.inf
    ).min("station")
    usable = list(counts[varying.values].sort_values(ascending=False, kind="stable").index)
    usual = [n for pattern in USUAL_TARGETS for n in usable if re.search(pattern, n, re.IGNORECASE)]
    target = [*usual, *usable, *counts.index][0]
    runs = [str(name) for name in source.dataset.data_vars if source.is_run(str(name))]
    past = [n for n in usable if n != target and counts[n] >= LEAST_COVERAGE * counts[target]]
    data = {
        "store": store,
        "targets": [target],
        "past": sorted(past[:MAX_VARIABLES]),
        "future": runs,
    }
    placed = len(source.stations) > 1 and np.isfinite(summary["lat"] + summary["lon"]).all()
    return {"data": data, "model": "wlstme" if placed else "lstm"}


def _overview(source: Source) -> list[str]:
    dataset, clock, span = source.dataset, source.clock, source.stop - source.start
    first, last = wording.time_texts(clock.times(np.array([source.start, source.stop - 1])), clock)
    zone = f" UTC (local zone {clock.zone})" if clock.zone else ""
    stations = wording.counted(len(source.stations), "station")
    lines = [f"{stations}, {span:,} steps of {clock}, {first} to {last}{zone}."]
    if absent := span - len(source.steps):
        lines.append(f"{absent:,} of the steps have no row.")
    unplaced = [
        s
        for s, *at in zip(source.stations, *map(source.attribute, ("lat", "lon")), strict=True)
        if any(x != x for x in at)
    ]
    kinds = {
        "Without coordinates": unplaced,
        "Station attributes": [
            n
            for n, v in dataset.variables.items()
            if v.dims == ("station",) and n not in ("station", "lat", "lon")
        ],
        "Weather runs": [name for name in dataset.data_vars if source.is_run(str(name))],
        "Shared by all stations": [n for n, v in dataset.data_vars.items() if v.dims == ("time",)],
    }
    return lines + [f"{kind}: {listing(names, 12)}." for kind, names in kinds.items() if names]


def _variables(summary: xr.Dataset) -> Table:
    rows = []
    for name in summary["variable"].values.tolist():
        own = summary.sel(variable=name)
        count = own["count"].values
        mean = np.nansum(own["mean"].values * count) / count.sum() if count.any() else None
        extent = [np.fmin.reduce(own["lowest"].values), mean, np.fmax.reduce(own["highest"].values)]
        share = wording.percent(count.mean() / summary.attrs["steps"])
        units = wording.unit_text(own["units"].item())
        rows.append([name, units, f"{np.count_nonzero(count):,}", share, *map(figure, extent)])
    header = ["Variable", "Units", "Stations", "Observed", "Lowest", "Mean", "Highest"]
    return Table(header, rows, labels=2, wide=True)


def _findings(summary: xr.Dataset) -> Table:
    columns = (summary[name].values for name in ("suspect", "suspicion", "example"))
    caption = (
        f"Nothing was changed. Models read {listing(MISSING_CODES)} as gaps; for another code, "
        "ingest again with --missing CODE."
    )
    return Table(
        ["Variable", "Suspicious", "Where"],
        list(zip(*columns, strict=True)),
        "",
        caption,
        labels=3,
        wide=True,
    )


def _print(overview: list[str], tables: list[Table], config: str) -> None:
    out = console(stderr=False)
    out.print("\n".join(overview), soft_wrap=True)
    for table in tables:
        if table.rows:
            out.print()
            out.print(
                plain_table(list(table.header), [list(row) for row in table.rows], table.labels)
            )
    out.print(f"\nA config to start from; check the target:\n\n{config}", soft_wrap=True, end="")


def _sections(
    summary: xr.Dataset, overview: list[str], tables: list[Table], config: dict[str, Any]
) -> list[Section]:
    target, basemap = config["data"]["targets"][0], store_figures.basemap_of(summary)
    most = min(store_figures.MOST_VARIABLES, max(MOST_DRAWN_VALUES // summary.sizes["station"], 1))
    names = list(dict.fromkeys([target, *summary["variable"].values.tolist()]))[:most]

    def each(draw: Callable[..., Figure], *more: object) -> Choice:
        return Choice("Variable", {name: draw(summary, name, *more) for name in names})

    variables, findings = tables
    several, left_out = summary.sizes["variable"] > 1, summary.sizes["variable"] - len(names)
    notes = [
        *overview[1:],
        *[f"The figures leave out {left_out:,} of the variables."] * bool(left_out),
    ]
    advice = (
        "The target is a guess. Move an input to future only if it is known for the times being "
        "forecast. Save this as config.yaml, give the store's path, and run: "
        "wlstme train --config config.yaml --out runs/first"
    )
    return [
        Section("", [*map(Text, notes), variables]),
        Section(
            "Where and when",
            [
                each(store_figures.mean_map, basemap) if basemap else None,
                each(store_figures.coverage_over_time),
            ],
        ),
        Section("Suspicious values", [findings if findings.rows else Text("None were found.")]),
        Section(
            "What depends on what",
            [
                store_figures.correlation_matrix(summary) if several else None,
                each(store_figures.autocorrelation),
            ],
        ),
        Section("A config to start from", [Text(advice), Text(as_yaml(config), "code")]),
    ]
