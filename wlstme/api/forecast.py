"""`forecast`: from a bundle or a run, and recent data, to one forecast."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from datamodules.common.console import say
from datamodules.common.errors import UserError, counted, listing
from datamodules.schema.moves import stored_ids
from datamodules.store.opening import StoreLike, closing_files, open_store
from datamodules.store.source import Source
from wlstme import kriging
from wlstme.bundles.bundle import Trained, is_bundle, load_bundle
from wlstme.evaluation.uncertainty import UNCERTAINTY_FILE
from wlstme.forecasting import readiness
from wlstme.forecasting.issuing import issue_forecast
from wlstme.forecasting.outputs import NOTE_KEY, check_destination, write_forecast
from wlstme.forecasting.sites import SitesLike, read_sites, require_sites_model
from wlstme.forecasting.snapshot import Snapshot
from wlstme.pretrained_files import is_pretrained
from wlstme.runs.folder import Run


@closing_files()
def forecast(
    model: str | os.PathLike[str],
    store: StoreLike,
    out: str | os.PathLike[str] | None = None,
    *,
    at: object = None,
    sites: SitesLike | None = None,
    scenarios: bool = False,
    target: str | Sequence[str] | None = None,
    past: Sequence[str] | None = None,
    future: Sequence[str] | None = None,
    horizon: int | None = None,
) -> xr.Dataset:
    """Forecast the store's stations with a bundle or a run, and write `out` if it is given.

    `at` is the issue time; by default the last time with an observed target. Nothing measured or
    published after it is read. `sites` adds places with no monitor, and `scenarios` the joint
    scenarios that derived quantities come from.

    With `pretrained`, or a run of `pretrain`, as the model, `target` names what to forecast, and
    `past`, `future` and `horizon` are those of `data`.
    """
    if out is not None:
        check_destination(Path(out), [model, store, sites])
    task = {"targets": target, "past": past, "future": future, "horizon": horizon}
    trained = _model(model, store, {k: v for k, v in task.items() if v is not None}, at)
    schema, places = trained.model.schema, pd.DataFrame()
    if sites is not None:
        if target is not None:  # nothing has measured how wide a site's range must be
            raise UserError("--sites needs a run: `wlstme train --model=pretrained` makes one.")
        require_sites_model(trained.model)
        places = read_sites(sites, schema.stations.attributes)
    if scenarios and not trained.uncertainty.derived:
        raise UserError("--scenarios: only a model trained with data.derived has scenarios.")
    dataset = open_store(store)
    try:
        whole = readiness.checked_source(schema, dataset)
        issue = readiness.issue_step(whole, schema, at)
        now = Snapshot(whole, schema, issue, trained.history, places)
        outages = readiness.outages(now, whole, trained.model)
        readiness.require_units(now, trained.model.inputs)
        _note_shortcomings(now, whole)
        result = issue_forecast(trained, now, outages, scenarios)
    finally:
        if not isinstance(store, xr.Dataset):
            dataset.close()
    if NOTE_KEY in result.attrs:
        say(result.attrs[NOTE_KEY])
    if out is not None:
        write_forecast(result, Path(out))
        say(f"Wrote {out}: {_summary(result, now)}.")
    return result


def _model(
    place: str | os.PathLike[str], store: StoreLike, task: dict[str, Any], at: object
) -> Trained:
    """A run or bundle that happens to be named `pretrained` comes before the package's weights."""
    folder = Path(place)
    named = str(folder.absolute() if is_bundle(folder) or Run(folder).record.exists() else folder)
    if is_pretrained(named):
        from wlstme.forecasting.zero_shot import zero_shot

        return zero_shot(named, open_store(store), task, at)
    trained = load(folder)
    if task:
        raise UserError(
            f"--target, --past, --future and --horizon are for `pretrained`; {place} has its own."
        )
    return trained


def load(folder: Path) -> Trained:
    """The model of a bundle or of a run."""
    if is_bundle(folder):
        return load_bundle(folder)
    if not (run := Run(folder)).record.exists():
        raise UserError(
            f"{folder} is not a bundle's or a run's folder. `wlstme export` makes a bundle from a "
            "run or a checkpoint."
        )
    trained = Trained.of_run(run)
    fitted = trained.model.quantiles or kriging.applies(trained.model)
    if fitted and not (folder / UNCERTAINTY_FILE).exists():
        say(
            f"Quantiles are not calibrated, nor sites kriged, because {folder} was not scored: "
            "`wlstme evaluate`."
        )
    return trained


def _note_shortcomings(now: Snapshot, whole: Source) -> None:
    if whole.start > now.start:
        say(
            f"The store's history is short: it starts at {readiness.label(now.clock, whole.start)}, "
            f"and the model reads {now.issue - now.start + 1} steps of {now.clock}, "
            f"from {readiness.label(now.clock, now.start)}. The forecast may be less accurate."
        )
    held = set(stored_ids(now.schema, [now.stations[station] for station in now.stored]))
    if absent := [name for name in now.schema.stations.ids if name not in held]:
        say(f"Known from training but not in the store, so not forecast: {listing(absent)}.")
    if new := stored_ids(now.schema, whole.stations)[len(now.schema.stations.ids) :]:
        say(f"Not known from training, so forecast as new stations: {listing(new)}.")


def _summary(result: xr.Dataset, now: Snapshot) -> str:
    clock, sites = now.clock, len(now.sites)
    local = f" ({clock.local(np.array([now.issue]))[0]} in {clock.zone})" if clock.zone else ""
    places = counted(len(now.stored), "station") + f" and {counted(sites, 'site')}" * bool(sites)
    return (
        f"issued {readiness.label(clock, now.issue)}{local} for {places}, "
        f"{int(result['degraded'].sum())} degraded"
    )
