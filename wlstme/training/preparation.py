"""`prepare`, and the start of `train`: from a config to checked settings and open data."""

import os
from pathlib import Path

from datamodules import fitting, opening, splits
from datamodules.config import DataConfig
from datamodules.console import say
from datamodules.errors import UserError
from datamodules.schema import Schema
from datamodules.source import Source
from datamodules.station_data import StationData, source_for
from datamodules.store import closing_files, is_url, open_store
from wlstme.cluster import ranks
from wlstme.cluster.trainer_settings import trainer_settings
from wlstme.cluster.workers import workers
from wlstme.config import ConfigLike, Experiment, Overrides, load_experiment
from wlstme.models import model_class
from wlstme.runs import Run, own_source
from wlstme.stream_model import StreamModel
from wlstme.training import resumption

Surveyed = tuple[Experiment, Schema, Source]


@closing_files()
def prepare(
    config: ConfigLike, out: str | os.PathLike[str], overrides: Overrides = ()
) -> Path | None:
    """Build the feature cache that `train` would use with the same arguments, and return it.

    Features that fit in `data.memory` need none. The run's folder is not written.
    """
    asked, run = checked(config, overrides), Run(out)
    with workers(asked.dask):
        experiment, schema, source = _continued(asked, run) or _new(asked)
        data = run.station_data(schema, source, experiment)
    if data.source is source:
        say(f"The features fit in data.memory ({asked.data.memory:g} GB), so they need no cache.")
        return None
    say(f"The cache in {run.cache(experiment)} is ready.")
    return run.cache(experiment)


def checked(config: ConfigLike, overrides: Overrides) -> Experiment:
    """An experiment with absolute paths, free of the mistakes that show without its data."""
    experiment = load_experiment(config, overrides)
    trainer_settings(experiment.trainer)
    experiment.evaluation.check(experiment.data.targets)
    if is_url(experiment.data.cache):
        raise UserError("data.cache must be a folder that all ranks see, not a URL.")
    if experiment.warm_start and not is_network(experiment):
        raise UserError(f"warm_start is for the stream networks, not for {experiment.model.name}.")
    paths = ("store", "test_store", "edges", "cache")
    data = experiment.data.model_copy(
        update={k: _absolute(getattr(experiment.data, k)) for k in paths}
    )
    return experiment.model_copy(
        update={"data": data, "warm_start": _absolute(experiment.warm_start)}
    )


def is_network(experiment: Experiment) -> bool:
    """Whether the model trains on streams, with checkpoints and on any number of ranks."""
    return issubclass(model_class(experiment.model.name), StreamModel)


def open_run(asked: Experiment, run: Run) -> tuple[Experiment, StationData]:
    """Begin or resume a locked run, giving its resolved settings and its data."""
    with workers(asked.dask):
        continued = _continued(asked, run)
        experiment, schema, source = continued or _new(asked)
        if experiment.data.test_store:
            source_for(schema, open_store(experiment.data.test_store))
        data = run.station_data(schema, source, experiment)
    if continued:
        ranks.first(lambda: run.resume(experiment))
        return experiment, data
    periods = splits.periods_of(experiment.data.split, schema.clock)
    resolved = model_class(asked.model.name).resolve(experiment, data, periods)
    ranks.first(lambda: run.begin(resumption.definition(asked), resolved, schema))
    return resolved, data


def _continued(asked: Experiment, run: Run) -> Surveyed | None:
    """The experiment that the folder holds. One that has learned nothing gives way to another."""
    begun, learned = ranks.first(lambda: (run.record.exists(), run.has_weights()))
    if not begun:
        return None
    run.read_record()
    try:
        experiment, schema = resumption.resumed(asked, run), run.schema()
        source = own_source(schema, experiment)
        resumption.check_values(_survey(experiment, experiment.data, source), schema, run)
    except UserError:
        if learned:
            raise
        return None
    return experiment, schema, source


def _new(asked: Experiment) -> Surveyed:
    config = fitting.resolve(asked.data)
    source = fitting.open_source(config)
    schema = _survey(asked, config, source)
    if asked.warm_start:
        from wlstme.training.warm_start import aligned

        asked, schema = aligned(asked, schema)
    return asked.model_copy(update={"data": config}), schema, source


def _survey(experiment: Experiment, config: DataConfig, source: Source) -> Schema:
    opening.hold_if_small(
        source, [*config.targets, *(config.past or []), *(config.future or [])], config
    )
    return fitting.fit_schema(config, experiment.model, source)


def _absolute(location: str | None) -> str | None:
    if location is None or is_url(location):
        return location
    return os.path.abspath(os.path.expanduser(location))
