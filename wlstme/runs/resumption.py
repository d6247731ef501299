"""Whether a command continues the experiment that a folder holds.

An experiment is its model, seed, data settings and values. Devices, paths, the trainer's limits,
scoring and logging may change.
"""

import os
from shlex import quote
from typing import Any

import numpy as np

from datamodules.common.console import say
from datamodules.common.errors import UserError
from datamodules.schema import Schema
from datamodules.store.clock import parse_time
from datamodules.store.source import Source
from wlstme.runs.config import Experiment, flattened, load_experiment
from wlstme.runs.folder import Run

DEFINING = {"data", "model", "seed", "warm_start", "final"}
MOVABLE = ("store", "test_store", "edges", "memory", "cache")
"""The keys of `data` that only say where things lie."""
TAIL_VALUES = 1_000_000


def definition(experiment: Experiment) -> dict[str, Any]:
    """The settings that make an experiment what it is."""
    return experiment.model_dump(mode="json", include=DEFINING)


def resumed(asked: Experiment, run: Run) -> Experiment:
    """The run's resolved settings, with the asked paths and devices. Refuses another experiment."""
    record = run.read_record()
    stored = load_experiment(run.resolved())
    first, resolved = _compared(record["requested"]), _compared(definition(stored))
    now = _compared(definition(asked))
    for name, value in stored.model.former_defaults.items() if record["version"] == 1 else ():
        if first.get(f"model.{name}") == value:
            first[f"model.{name}"] = None
    if stored.warm_start and asked.warm_start and not os.path.exists(stored.warm_start):
        now["warm_start"] = stored.warm_start  # it has moved
    for key in sorted(now | first, key=lambda key: key != "model.name"):
        if now.get(key) not in (first.get(key), resolved.get(key)):
            raise UserError(
                f"{run.folder} holds another experiment: its {key} is {resolved.get(key)}, not "
                f"{'the default' if now.get(key) is None else now[key]}. Choose another --out, or "
                f"resume it with --config {run.config}."
            )
    trainer = asked.trainer
    if trainer.get("precision") is None and "precision" in stored.trainer:
        trainer = trainer | {"precision": stored.trainer["precision"]}
    data = stored.data.model_copy(update={key: getattr(asked.data, key) for key in MOVABLE})
    scoring = asked.evaluation.adapting(stored.evaluation.adapt)
    if record["version"] == 1 and scoring.warn_at is None:  # its results were made with a fixed one
        scoring = scoring.model_copy(update={"warn_at": stored.evaluation.warn_at})
    kept = {"model": stored.model, "evaluation": scoring}
    return asked.model_copy(update={"data": data, "trainer": trainer} | kept)


def check_values(now: Schema, stored: Schema, run: Run) -> None:
    """Refuse a store whose values, within the run's own times and stations, have changed."""
    if now.fingerprint != stored.fingerprint:
        raise UserError(
            f"The values, coordinates or edges that {run.folder} was started on have changed; a "
            "store may only grow. Restore them, or train into another --out."
        )


def newest_target(source: Source, targets: list[str], after: int) -> int | None:
    """The last step with an observed target, if that lies after the step `after`."""
    length = max(1, TAIL_VALUES // len(source.stations))
    for stop in range(source.stop, after + 1, -length):
        start = max(stop - length, after + 1)
        seen = np.any([~np.isnan(source.read(n, start, stop)).all(axis=0) for n in targets], axis=0)
        if seen.any():
            return start + int(np.flatnonzero(seen)[-1])
    return None


def note_newer_data(experiment: Experiment, source: Source, run: Run) -> None:
    """Say so if the store has grown past the end that it gave the run."""
    if run.read_record()["requested"]["data"]["split"]["end"] is not None:
        return
    whole = Source(source.dataset, source.stations, codes=source.codes)
    end = whole.clock.steps(parse_time(experiment.data.split.end, "data.split.end"))
    if (newest := newest_target(whole, experiment.data.targets, int(end))) is not None:
        say(
            f"The store has newer data, up to {whole.clock.label(newest)}, but {run.folder} ends at "
            f"{experiment.data.split.end}. To use them: wlstme retrain {quote(str(run.folder))} "
            f"--store {quote(experiment.data.store)} --out NEW_RUN"
        )


def _compared(values: dict[str, Any]) -> dict[str, Any]:
    data = {key: value for key, value in values["data"].items() if key not in MOVABLE}
    data |= {key: "set" if values["data"][key] else "unset" for key in ("test_store", "edges")}
    return flattened(values | {"data": data})
