"""`verify`: from the forecast files that were issued to a run's scores and page, and drift."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from datamodules.common.console import console, say
from datamodules.common.errors import UserError, listing
from datamodules.common.files import is_zarr_part, read_json, write_json
from datamodules.store.opening import StoreLike, clock_of, closing_files, open_store
from datamodules.store.units import same_units
from wlstme.bundles.bundle import is_bundle, read_metadata
from wlstme.evaluation.results import PREDICTIONS, REFERENCES, Results
from wlstme.evaluation.uncertainty import Uncertainty
from wlstme.forecasting import drift
from wlstme.forecasting.issued import ForecastLike, read_forecasts
from wlstme.forecasting.verification import Verification, with_observations
from wlstme.inference.writing import write_results
from wlstme.report.pages.page import Text
from wlstme.report.pages.run_page import write_run_page
from wlstme.report.terminal import print_scores

DRIFT_FILE, DRIFT_VERSION = "drift.json", 1


@closing_files()
def verify(
    forecasts: ForecastLike | Sequence[ForecastLike],
    store: StoreLike,
    out: str | os.PathLike[str],
    *,
    bundle: str | os.PathLike[str] | None = None,
) -> Results:
    """Score forecast files, folders of them or Datasets against the store's observations.

    `out` gets a run's scores and page and, with a `bundle`, the drift from its test scores. The
    result reads that folder and serves as its path.
    """
    given = [forecasts] if isinstance(forecasts, str | os.PathLike | xr.Dataset) else [*forecasts]
    _check_destination(out := Path(out), given)
    dataset = open_store(store)
    promise = {} if bundle is None else _promise(Path(bundle), dataset)
    rows, source = with_observations(read_forecasts(given, clock_of(dataset)), dataset)
    ours, theirs = set(rows["variable"]), promise["schema"]["targets"] if promise else None
    if theirs and ours.isdisjoint([*theirs, *promise.get("derived", ())]):
        raise UserError(f"--bundle: it forecasts {listing(theirs)}, not {listing(ours)}.")
    scoring = Verification(rows, source, not promise or promise["schema"]["target_history"])
    about = {"model": promise["model"]["name"] if promise else "the service", "verified": True}
    about["store"] = None if isinstance(store, xr.Dataset) else os.fspath(store)
    print_scores(results := write_results(scoring, out, about))
    (out / DRIFT_FILE).unlink(missing_ok=True)
    verdicts = _drift(rows, scoring.uncertainty, promise, out) if promise else {}
    page = write_run_page(out, out / "report.html", lambda view: verdicts.get(view.target, []))
    say(f"The report is {page}")
    return results


def _check_destination(out: Path, forecasts: list[ForecastLike]) -> None:
    """Only an earlier verification is replaced."""
    if out.is_file() or out.suffix.lower() == ".html":
        raise UserError(f"--out: {out} names a file. Name a folder, which will hold report.html.")
    if any(out.resolve() == Path(f).resolve() for f in forecasts if not isinstance(f, xr.Dataset)):
        raise UserError(f"--out: {out} holds the forecasts. Choose another folder for the results.")
    ours = (out / "about.json").is_file() and read_json(out / "about.json").get("verified")
    lost = [
        path.name
        for path in (out.iterdir() if out.is_dir() else [])
        if is_zarr_part(path) or path.name in ("metrics.json", "about.json", "report.html")
        if not ours or (is_zarr_part(path) and path.name not in (PREDICTIONS, REFERENCES))
    ]
    if lost:
        raise UserError(
            f"--out: {out} holds {listing(lost, 3)}, which would be lost. Choose another."
        )


def _promise(bundle: Path, dataset: xr.Dataset) -> dict[str, Any]:
    if not is_bundle(bundle):
        raise UserError(f"--bundle: {bundle} is not a bundle. `wlstme export` makes one of a run.")
    metadata = read_metadata(bundle)
    for name, units in metadata["variables"]["targets"].items():
        stored = str(dataset[name].attrs.get("units", "")) if name in dataset else ""
        if stored and units and not same_units(stored, units):
            raise UserError(f"{name} is in {stored} in the store, but is forecast in {units}.")
    return metadata


def _drift(
    rows: pd.DataFrame, uncertainty: Uncertainty, promise: dict[str, Any], out: Path
) -> dict[str, list[Text]]:
    """Print and write each quantity's drift, and return it for the page."""
    record, verdicts = {}, {}
    # How good period 0 can be depends on the hour of issue.
    for name, own in rows[(rows["definition"] == "") | (rows["lead"] > 0)].groupby("variable"):
        promised = (promise["scores"] or {}).get(name, {})
        seen, by = own.dropna(subset="observed"), promise.get("mae_by", {}).get(name, {})
        if own["definition"].iloc[0]:
            promised, by = (promised, by | {"lead": by["period"]}) if "period" in by else ({}, {})
        levels = uncertainty.levels_of(str(name))
        found, days = list(drift.drift(seen, levels, promised, by)), seen["day"].nunique()
        silent = sorted(set(own["station"]) - set(seen["station"]))
        record[name] = {"days": days, "findings": [asdict(f) for f in found], "unobserved": silent}
        texts = drift.sentences(found, days, silent)
        if not promised.get("mae"):
            texts.append("The bundle has no test scores to go by, so only the ranges were judged.")
        texts += [promise["note"]] if found and promise.get("note") else []
        console(stderr=False).print(f"{name}: {' '.join(texts)}", soft_wrap=True)
        verdicts[name] = [Text(text, "warning" if found else "plain") for text in texts]
    drifted = any(target["findings"] for target in record.values())
    write_json(out / DRIFT_FILE, {"version": DRIFT_VERSION, "drifted": drifted, "targets": record})
    return verdicts
