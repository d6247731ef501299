"""A store's summary, in the terminal and as the sections of a page."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from datamodules.common.console import console
from datamodules.common.errors import counted, listing
from datamodules.common.settings import as_yaml
from datamodules.store.clock import time_texts
from datamodules.store.missing import ALWAYS
from datamodules.store.source import Source
from wlstme.report import wording
from wlstme.report.figures import store_figures
from wlstme.report.figures.figure import Figure
from wlstme.report.pages.page import Choice, Section, Text, TextTable
from wlstme.report.terminal import plain_table
from wlstme.report.wording import figure

MOST_DRAWN_VALUES = 300_000


def overview_of(source: Source) -> list[str]:
    dataset, clock, span = source.dataset, source.clock, source.stop - source.start
    first, last = time_texts(clock.times(np.array([source.start, source.stop - 1])), clock)
    zone = f" UTC (local zone {clock.zone})" if clock.zone else ""
    stations = counted(len(source.stations), "station")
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


def variable_table(summary: xr.Dataset) -> TextTable:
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
    return TextTable(header, rows, labels=2, wide=True)


def finding_table(summary: xr.Dataset) -> TextTable:
    columns = (summary[name].values for name in ("suspect", "suspicion", "example"))
    caption = (
        f"Nothing was changed. Models read {listing(ALWAYS)} as gaps; for another code, "
        "ingest again with --missing CODE."
    )
    return TextTable(
        ["Variable", "Suspicious", "Where, and from when"],
        list(zip(*columns, strict=True)),
        "",
        caption,
        labels=3,
        wide=True,
    )


def print_summary(overview: list[str], tables: list[TextTable], config: str) -> None:
    out = console(stderr=False)
    out.print("\n".join(overview), soft_wrap=True)
    for table in tables:
        if table.rows:
            out.print()
            out.print(
                plain_table(list(table.header), [list(row) for row in table.rows], table.labels)
            )
    out.print(f"\nA config to start from; check the target:\n\n{config}", soft_wrap=True, end="")


def _stations(summary: xr.Dataset, target: str) -> TextTable:
    own = summary.sel(variable=target)
    columns = [own[name].values for name in ("station", "count", "lowest", "mean", "highest")]
    rows = [
        [station, wording.percent(count / summary.attrs["steps"]), *map(figure, extent)]
        for station, count, *extent in zip(*columns, strict=True)
    ]
    quantity = wording.with_units(target, wording.unit_text(own["units"].item()))
    header = ["Station", "Observed", "Lowest", "Mean", "Highest"]
    return TextTable(header, rows, f"{quantity} by station", wide=True)


def store_sections(
    summary: xr.Dataset, overview: list[str], tables: list[TextTable], config: dict[str, Any]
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
        Section("Suspicious values", [findings if findings.rows else Text("None were found.")]),
        Section(
            "Where and when",
            [
                each(store_figures.mean_map, basemap) if basemap else None,
                each(store_figures.coverage_over_time),
                _stations(summary, target),
            ],
        ),
        Section(
            "What depends on what",
            [
                store_figures.correlation_matrix(summary) if several else None,
                each(store_figures.autocorrelation),
            ],
        ),
        Section("A config to start from", [Text(advice), Text(as_yaml(config), "code")]),
    ]
