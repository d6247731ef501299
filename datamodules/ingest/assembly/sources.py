"""One source of a recipe: its files found, read and transformed into panels."""

import glob
import os
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from datamodules.common.errors import UserError, suggestion
from datamodules.common.files import recover
from datamodules.ingest.context import Context
from datamodules.ingest.formats.reading import Tables
from datamodules.ingest.gridded import grib
from datamodules.ingest.gridded.benchmarks import NUMPY
from datamodules.ingest.gridded.datasets import GRIB, NETCDF, kind_of, open_datasets
from datamodules.ingest.gridded.dimensions import is_zoned, with_time
from datamodules.ingest.gridded.grids import grid_dimensions, grid_panels
from datamodules.ingest.gridded.networks import flattened, network_panels, ragged_table
from datamodules.ingest.names import lookup, matches
from datamodules.ingest.panels import transforms
from datamodules.ingest.panels.merging import merge, merge_stations
from datamodules.ingest.panels.panel import Panel
from datamodules.ingest.panels.resampling import as_dates, typical_step
from datamodules.ingest.panels.zones import checked_zone, to_utc
from datamodules.ingest.recipe import SourceRecipe
from datamodules.ingest.sentinels import Sentinels
from datamodules.ingest.tabular.tables import TABLES, frame_table, members
from datamodules.store.clock import DAY
from datamodules.store.opening import (
    DAY_ZONE_KEY,
    VERSION_KEY,
    ZONE_KEY,
    is_url,
    is_zarr,
    open_store,
)

Input: TypeAlias = str | xr.Dataset | pd.DataFrame


def find_files(patterns: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """The files that names, `*` patterns and folders stand for, under the first folder with any."""
    files: list[str] = []
    for pattern in patterns:
        if is_url(pattern):
            files.append(pattern)
            continue
        matched = (_matching(os.path.expanduser(pattern), folder) for folder in folders)
        if not (found := next(filter(None, matched), None)):
            raise UserError(f"There is no file {folders[0] / pattern}.")
        files += [file for name in found for file in _within(name)]
    return list(dict.fromkeys(files))


def _matching(pattern: str, folder: Path) -> list[Path]:
    recover(folder / pattern)
    if (folder / pattern).exists():
        return [folder / pattern]
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]


def _within(path: Path) -> list[str]:
    if not path.is_dir() or is_zarr(path):
        return [str(path)]
    suffixes = (*TABLES, *NETCDF, *GRIB, *NUMPY, ".zip")
    inside = [
        p for p in sorted(path.iterdir()) if p.suffix.lower() in suffixes and p.name[0] not in ".~"
    ]
    if not inside:
        raise UserError(f"The folder {path} is not a Zarr store, and holds no tables or netCDF.")
    return list(map(str, inside))


class SourceReader:
    """Reads a source's stations at once, and its grids when all stations are known."""

    def __init__(self, source: SourceRecipe, inputs: Sequence[Input], context: Context) -> None:
        self.source, self.context = source, context
        self.grids: list[tuple[str, xr.Dataset]] = []
        self.day_zone: str | None = None
        self.names: set[str] = set()
        """Every name that a variable has had, to tell a mistyped one in an option."""
        self._sentinels = Sentinels(source, context.summary)
        context.checks.append(self._sentinels.check)
        self.panels: list[Panel] = []
        self._tables = Tables(source, context)
        for item in (part for given in inputs for part in self._unzipped(given)):
            if isinstance(item, pd.DataFrame):
                self._tables.add_table(partial(frame_table, item, "the data frame"))
            elif isinstance(item, xr.Dataset):
                self._take("the dataset", {"": item})
            elif kind_of(item) == "table":
                self._tables.add_file(Path(item))
            else:
                self._take(item, open_datasets(item, source, context.scratch))
        self.panels = self._runs(self.panels) + self._tables.panels()
        if not self.panels and not self.grids:
            label = inputs[0] if isinstance(inputs[0], str) else "the data"
            raise UserError(f"Nothing is left to read in {label}. Check --keep, --drop and --only.")

    def _unzipped(self, item: Input) -> Iterator[Input]:
        """A zip file's netCDF and GRIB members, unpacked. Without any, its tables are read in it."""
        if not (isinstance(item, str) and item.lower().endswith(".zip")):
            yield item
            return
        packed, tables = members(Path(item), (*NETCDF, *GRIB)), members(Path(item), TABLES)
        if not packed and not tables:
            raise UserError(f"{item} holds no tables, netCDF or GRIB.")
        with zipfile.ZipFile(item) as archive:
            folder = tempfile.mkdtemp(dir=self.context.scratch)
            yield from (archive.extract(name, folder) for name in packed)
        if not packed:
            yield item
        elif tables:
            self.context.summary.note("Passed over beside the data", *tables)

    def _take(self, label: str, groups: dict[str, xr.Dataset]) -> None:
        self.context.summary.files += 1
        for group, dataset in groups.items():
            if grid_dimensions(dataset):
                self.grids.append((label, with_time(dataset, self.source, label)))
            elif (
                table := ragged_table(dataset, self.source, label, self.context.summary)
            ) is not None:
                self._tables.add_table(partial(frame_table, table, label))
                self.context.summary.files -= 1  # it is counted as a table
            elif not group or group.startswith("\0"):
                site = str(dataset.attrs.get("station_name", "")) or self.context.site_of(label)
                self._take_network(dataset, label, site)
            elif not self.source.only or matches(group, self.source.only):
                self._take_network(dataset, f"{label}/{group}", group)

    def _take_network(self, dataset: xr.Dataset, label: str, site: str) -> None:
        source, spelling, ours = self.source, self.context.stations, VERSION_KEY in dataset.attrs
        zone = dataset.attrs.get(ZONE_KEY) or ("UTC" if is_zoned(dataset) else None)
        zone = zone and checked_zone(str(zone))
        self.day_zone = self.day_zone or dataset.attrs.get(DAY_ZONE_KEY)
        # A store's values have been through the check for sentinels.
        sentinels = None if ours and not (source.missing or source.convert) else self._sentinels
        dataset = with_time(open_store(dataset) if ours else dataset, source, label)
        for panel in network_panels(dataset, source, label, source.site or site, sentinels):
            if source.only:
                wanted = [matches(station, source.only) for station in panel.stations.index]
                panel = panel.on_stations(panel.stations.loc[wanted])
            spelling.add([station for station in panel.stations.index if station not in spelling])
            respelt = panel.stations.rename(index=spelling)
            if len(respelt):
                stations = panel.stations if respelt.index.has_duplicates else respelt
                self.panels.append(self._zoned(replace(panel, stations=stations, zone=zone)))

    def _runs(self, panels: list[Panel]) -> list[Panel]:
        """Weather runs with the amount in each step, and as series if that is asked for."""
        panels = grib.per_step(panels, self.context.leads)
        return panels if self.source.leads else list(map(flattened, panels))

    def _zoned(self, panel: Panel) -> Panel:
        zone = self.source.timezone
        if self.source.stamps:
            panel = panel.stamped(dict.fromkeys(panel.variables, self.source.stamps == "end"))
        if not zone or panel.zone or as_dates(panel) is not panel:
            return panel
        utc = to_utc(panel.times, zone)
        if (skipped := pd.isna(utc)).any():
            raise UserError(
                f"{panel.label} has {pd.Timestamp(panel.times[skipped][0])}, which {zone} skips for "
                "summer time. If the clock keeps one offset, give that, as in --timezone UTC+1."
            )
        return panel.relabelled(utc, zone)

    def sampled(self, stations: pd.DataFrame) -> list[Panel]:
        """The source's grids at the stations."""
        grids = grib.by_step_type([grid for _, grid in self.grids], self.context.variables.exact)
        panels = [
            replace(panel, zone="UTC")
            for (label, _), grid in zip(self.grids, grids, strict=True)
            for panel in grid_panels(grid, stations, self.source, label, self._sentinels)
        ]
        panels = list(map(self._zoned, self._runs(panels)))
        if self.grids and not panels:
            names = dict.fromkeys(str(n) for grid in grids for n in grid.data_vars)
            wish = next(iter(self.source.keep), "")
            raise UserError(
                f"{self.grids[0][0]} has no variable '{wish}' on its grid. {suggestion(wish, names)}"
            )
        return panels

    @property
    def lends(self) -> bool:
        """Whether the source's stations are a second network, sampled at the store's."""
        return bool(self.source.sample and not self.grids)

    def transformed(self, panels: list[Panel], listed: pd.DataFrame) -> list[Panel]:
        """Join the panels that belong together, and apply the recipe to them."""
        groups: dict[tuple, list[Panel]] = {}
        for panel in panels:
            pace = np.searchsorted([DAY - 3600, 28 * DAY], typical_step(panel.times), "right")
            key = (panel.zone, panel.leads is None, panel.leads is None and pace)
            groups.setdefault(key, []).append(panel)
        return [self._applied(merge(g, self.source.duplicates), listed) for g in groups.values()]

    def _applied(self, panel: Panel, listed: pd.DataFrame) -> Panel:
        source = self.source
        own = panel.stations.rename(columns=lambda c: lookup(c, listed.columns) or c)
        panel = replace(panel, stations=self._described(own, listed))
        self.names.update(panel.variables, panel.stations.columns)
        panel = transforms.converted(transforms.renamed(panel, source.rename), source.convert)
        self.names.update(panel.variables)
        components = zip(source.wind_components or (), ("wind_u", "wind_v"), strict=False)
        panel = transforms.renamed(panel, dict(components))
        speed, direction = (lookup(name, panel.variables) for name in source.wind or ("", ""))
        if speed and direction:
            panel = transforms.with_wind(panel, speed, direction)
        self.names.update(panel.variables)
        if source.shift and panel.variables:
            panel = transforms.shifted(panel, source.shift)
        if source.attach:
            panel = transforms.attached(panel, self.context.stations(source.attach))
        return panel

    def _described(self, own: pd.DataFrame, listed: pd.DataFrame) -> pd.DataFrame:
        """Station tables win over the data, except that a second network's ids are its own."""
        tables = [listed.reindex(own.index), own]
        return merge_stations(tables[::-1] if self.lends else tables)
