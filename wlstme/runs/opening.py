"""The start of a run: from a config to checked settings and open data."""

import os
from pathlib import Path

from datamodules import splits
from datamodules.common.console import say
from datamodules.common.errors import UserError, listing, suggestion
from datamodules.config import DataConfig
from datamodules.loading import residency
from datamodules.profile.codes import find_codes
from datamodules.schema import Schema, fitting
from datamodules.station_data import StationData, source_for
from datamodules.store.clock import DAY
from datamodules.store.opening import is_url, open_store
from datamodules.store.source import Source
from wlstme.cluster import launch, ranks
from wlstme.cluster.trainer_settings import trainer_settings
from wlstme.cluster.workers import workers
from wlstme.evaluation.thresholds import require_attributes
from wlstme.models import ModelSettings
from wlstme.pretrained_files import NAME, why_unsuited
from wlstme.registry import model_class
from wlstme.runs import resumption, trust
from wlstme.runs.config import ConfigLike, Experiment, Overrides, load_experiment
from wlstme.runs.folder import Run, own_source
from wlstme.runs.pilots import piloted

Described = tuple[Experiment, Schema, Source]
SHORT_DAYS, SHORT_STATION_DAYS = 90, 1_000
"""Up to here, with steps under a day, pretrained weights win by about a sixth."""
FINAL_REFIT = 0.25
"""The share of its steps for which a final fit refits a network that is not refitted anyway."""


def checked(config: ConfigLike, overrides: Overrides) -> Experiment:
    """An experiment with absolute paths, free of the mistakes that show without its data."""
    experiment = load_experiment(config, overrides)
    trainer_settings(experiment.trainer)
    trust.confirm(experiment.model_dump(mode="json"))
    experiment = _for_all_times(experiment) if experiment.final else experiment
    experiment.evaluation.check(experiment.data)
    if is_url(experiment.data.cache):
        raise UserError("data.cache must be a folder that all ranks see, not a URL.")
    if experiment.warm_start and not model_class(experiment.model.name).distributed:
        raise UserError(f"warm_start is for the stream networks, not for {experiment.model.name}.")
    paths = ("store", "test_store", "edges", "cache")
    data = experiment.data.model_copy(
        update={k: absolute(getattr(experiment.data, k)) for k in paths}
    )
    return experiment.model_copy(
        update={"data": data, "warm_start": absolute(experiment.warm_start)}
    )


def open_run(asked: Experiment, run: Run) -> tuple[Experiment, StationData]:
    """Begin or resume a locked run, giving its resolved settings and its data."""
    with workers(asked.dask):
        continued = _continued(asked, run)
        experiment, schema, source = continued or new_experiment(asked, run.pilots)
        experiment.evaluation.steps_apart(schema.clock)  # a bad one is refused before training
        require_attributes(experiment.evaluation, source)
        if experiment.data.test_store:
            source_for(schema, open_store(experiment.data.test_store))
        data = run.station_data(schema, source, experiment)
    if continued:
        ranks.first(lambda: run.resume(experiment))
        run.share_record()
        ranks.first(lambda: resumption.note_newer_data(experiment, source, run))
        return experiment, data
    periods = splits.periods_of(experiment.data.split, schema.clock)
    kind = model_class(experiment.model.name)
    model, trainer = kind.resolve(experiment.model, experiment.trainer, data, periods)
    resolved = experiment.model_copy(update={"model": model, "trainer": trainer})
    ranks.first(lambda: run.begin(resumption.definition(asked), resolved, schema))
    run.share_record()
    return resolved, data


def described(asked: Experiment, run: Run) -> Described:
    """The experiment that `open_run` would go on with, writing only its pilots' losses."""
    return _continued(asked, run) or new_experiment(asked, run.pilots)


def _continued(asked: Experiment, run: Run) -> Described | None:
    """The experiment that the folder holds. One that has learned nothing gives way to another."""
    begun, learned = ranks.first(lambda: (run.record.exists(), run.has_weights()))
    if not begun:
        return None
    run.share_record()
    try:
        experiment, schema = resumption.resumed(asked, run), run.schema()
        source = own_source(schema, experiment)
        residency.hold_if_small(source, schema.variables, experiment.data)
        now = fitting.fit_schema(experiment.data, experiment.model, source)
        resumption.check_values(now, schema, run)
    except UserError:
        if learned:
            raise
        return None
    return experiment, schema, source


def new_experiment(asked: Experiment, pilots: Path | None = None) -> Described:
    """Settle all that depends on the store: variables, dates, codes and statistics."""
    given = asked.data.missing or {}
    config, source = _resolved(asked, given)
    names = _variables(config)
    for name in set(given) - set(names):
        raise UserError(f"data.missing: {name} is not in use. {suggestion(name, names)}")
    training = splits.periods_of(config.split, source.clock).training
    if found := find_codes(
        source, [n for n in names if n not in given], training, config.horizon or 0
    ):
        source.release()
        config, source = _resolved(asked, given | found)  # a time with only codes is not observed
    for name, codes in found.items() if launch.is_first() else ():
        say(
            f"{name} holds {listing(f'{code:g}' for code in codes)}, far from its other values, "
            f"which is read as missing. If it is measured, give --data.missing.{name}='[]'."
        )
    if asked.warm_start:
        from wlstme.training.warm_start import aligned

        model, schema = aligned(Path(asked.warm_start), asked.model, config, source)
    else:
        model = _for_short_record(asked, config, source) or piloted(asked, config, source, pilots)
        schema = fitting.fit_schema(config, model, source)
    settled = {"data": config, "model": model, "evaluation": asked.evaluation.adapting(True)}
    return asked.model_copy(update=settled), schema, source


def _for_short_record(
    asked: Experiment, config: DataConfig, source: Source
) -> ModelSettings | None:
    """Pretrained weights, where they do better than learning from nothing."""
    clock, training = source.clock, splits.periods_of(config.split, source.clock).training
    days = sum(stop - start for start, stop in training.ranges) * clock.duration / DAY
    few = days * len(source.stations) <= SHORT_STATION_DAYS
    if not (asked.pretrained_if_short and few and days <= SHORT_DAYS and clock.duration < DAY):
        return None
    plain = asked.model == type(asked.model)(name="wlstme") and not (config.static or config.future)
    if not plain or why_unsuited(config):
        return None
    if launch.is_first():
        say(f"The record is short, so it starts from `{NAME}`. --model=wlstme starts from nothing.")
    return model_class(NAME).Settings(name=NAME)


def _resolved(asked: Experiment, missing: dict[str, list[float]]) -> tuple[DataConfig, Source]:
    # A final fit has no test period in its store, like one that is tested on another.
    apart = {"test_store": asked.data.test_store or asked.data.store} if asked.final else {}
    config = fitting.resolve(asked.data.model_copy(update={"missing": missing} | apart))
    config = config.model_copy(update={"test_store": asked.data.test_store})
    config = ranks.first(lambda: config)  # ranks may have opened the store around an append
    source = fitting.open_source(config)
    residency.hold_if_small(source, _variables(config), config)
    return config, source


def _variables(config: DataConfig) -> list[str]:
    return [*config.targets, *(config.past or []), *(config.future or [])]


def _for_all_times(experiment: Experiment) -> Experiment:
    """A final fit: validation runs to the end, and a model that can is refitted on it."""
    data, model = experiment.data, experiment.model
    if data.split.scheme != "single" or data.test_store:
        raise UserError(
            "final keeps no test period, so leave out data.test_store and split.scheme."
        )
    split = data.split.model_copy(update={"test": None, "test_end": None})
    if (refit := getattr(model, "refit", None)) is not None and not refit:
        model = model.model_copy(update={"refit": True if refit is False else FINAL_REFIT})
    data = data.model_copy(update={"split": split})
    return experiment.model_copy(update={"data": data, "model": model})


def without_test(
    run: Run, experiment: Experiment, periods: splits.Periods, data: StationData
) -> StationData:
    """The data for fitting. Training on times after the test period would take it for history."""
    config = experiment.data
    if config.split.scheme != "blocked" and not (config.split.test_end and config.target_history):
        return data
    whole = data.source
    kept = whole.dataset.isel(time=~periods.test.contains(whole.steps))
    source = Source(kept, whole.stations, (whole.start, whole.stop), whole.delay, whole.codes)
    return run.station_data(data.schema, source, experiment)


def absolute(location: str | None) -> str | None:
    """A path from the root, or a URL as it is."""
    if location is None or is_url(location):
        return location
    return os.path.abspath(os.path.expanduser(location))
