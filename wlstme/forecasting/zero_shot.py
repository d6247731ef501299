"""Pretrained weights as the model of a store that nothing was trained on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from datamodules.common.errors import UserError, listing, suggestion
from datamodules.config import DataConfig, Split
from datamodules.profile.codes import find_codes
from datamodules.schema import Schema, fitting
from datamodules.schema.bounds import refuse_direction
from datamodules.series.pool import reach
from datamodules.splits import Period
from datamodules.store.source import Source
from wlstme.bundles.bundle import Trained
from wlstme.bundles.runtime import ExportedSeries, ExportedSettings
from wlstme.evaluation.uncertainty import Uncertainty
from wlstme.forecasting import readiness
from wlstme.forecasting.degradation import LONG_STEPS
from wlstme.pretrained_files import pretrained_files, why_unsuited

JUDGING = 5
"""With so many days of history, the last day's readings are judged by the range of the others."""


def zero_shot(place: str, dataset: xr.Dataset, asked: Mapping[str, Any], at: object) -> Trained:
    """`asked` holds keys of `data`. What training would fix comes from the recent history."""
    folder, made = pretrained_files(place)
    whole = Source(dataset)
    if not asked.get("targets"):
        raise UserError(f"Say what to forecast with --target: {listing(whole.measured())}.")
    config = DataConfig.parse({"store": place, "past": [], "future": []} | dict(asked), "data")
    config.horizon = config.horizon or fitting.usual_horizon(whole.clock)
    if reason := why_unsuited(config):
        raise UserError(f"{place} cannot be used, as {reason}.")
    for role in ("targets", "past", "future"):
        for name in set(getattr(config, role)) - set(dataset.data_vars):
            hint = (
                "Put spaces between names." if "," in name else suggestion(name, dataset.data_vars)
            )
            raise UserError(f"The store has no variable '{name}'. {hint}")
        whole.require(getattr(config, role), role)
    located = np.isfinite([whole.attribute("lat"), whole.attribute("lon")]).all()
    settings = ExportedSettings.parse(made | ({} if located else {"neighbours": 0}), "model")
    schema = _schema_until(whole.stop, config, settings, whole)
    if at is not None:
        schema = _schema_until(readiness.issue_step(whole, schema, at) + 1, config, settings, whole)
    model = ExportedSeries(settings, schema)
    model.load_export(folder)
    plain = Uncertainty.uncalibrated(schema, model.quantiles, {})
    return Trained(model, replace(plain, observed_future=[]))


def _schema_until(stop: int, config: DataConfig, settings: Any, whole: Source) -> Schema:
    clock, last = whole.clock, readiness.last_observed(whole, config.targets, stop)
    if last is None:
        raise UserError(
            f"The store has no value of {listing(config.targets)} up to "
            f"{readiness.label(clock, stop - 1)} to forecast from."
        )
    span = (max(last + 1 - reach(clock.duration), whole.start), last + 1)
    names = [*config.targets, *(config.past or []), *(config.future or [])]
    codes = find_codes(Source(whole.dataset, span=span, codes={}), names, Period.of(span), 0)
    source = Source(whole.dataset, span=span, codes=codes)
    for name in config.targets:
        units = str(whole.dataset[name].attrs.get("units", ""))
        refuse_direction(name, units, source.read(name, *span))

    def fitted(end: int) -> Schema:
        first, after, last = map(clock.label, (span[0], end, span[1] - 1))
        split = Split(start=first, validation=after, end=last)
        return fitting.fit_schema(
            config.model_copy(update={"split": split, "missing": codes}), settings, source
        )

    schema, newest = fitted(span[1]), max(clock.per_day, LONG_STEPS)
    if span[1] - span[0] < JUDGING * newest:
        return schema
    with suppress(UserError):  # a variable may have begun on the last day
        usual = fitted(span[1] - newest).stations
        return replace(
            schema, stations=replace(schema.stations, lowest=usual.lowest, highest=usual.highest)
        )
    return schema
