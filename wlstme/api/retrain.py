"""`retrain`: update a run with newer data, and judge the result against the model in service."""

import os
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules import splits
from datamodules.common.console import say
from datamodules.common.errors import UserError
from datamodules.common.files import replacing, write_json
from datamodules.schema.moves import mark_moved
from datamodules.station_data import source_for
from datamodules.store.opening import closing_files, open_store
from wlstme.api.compare import compare
from wlstme.api.evaluate import evaluate
from wlstme.api.train import train
from wlstme.cluster import launch
from wlstme.runs.config import Overrides, merged
from wlstme.runs.folder import TRIAL, Run
from wlstme.runs.resumption import newest_target

RETRAINING_VERSION = 1
OLD, NEW = "in service", "retrained"
LEAST_SHARE = 0.05
"""Validation and test each take at least this share of the record, to be worth judging by."""
LEAST_HORIZONS = 4
SIGNIFICANT = 0.05
_NOT_THE_MODEL = ("test", "evaluations", "checkpoints", TRIAL, "previous", "wandb", "lightning")


@closing_files()
def retrain(
    run: str | os.PathLike[str],
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    final: bool = False,
) -> Path:
    """Train the experiment of `run` on `store`, which has newer data, into the folder `out`.

    Both models are scored on the newest times, which neither has learned from, and
    `out/retraining.json` has the verdict. With `final`, the model in `out` learns from those times
    too, and the one that was scored is in `out/trial`. `run` is only read.
    """
    old, new = Run(run), Run(out)
    if new.folder.resolve().is_relative_to(old.folder.resolve()):
        raise UserError(f"--out must lie outside {run}, which stays in service meanwhile.")
    old.load_model()
    trial = Run(new.folder / TRIAL) if final else new
    settings = _settings(old, os.fspath(store))
    split = _later_split(old, os.fspath(store), final)
    if trial.record.exists():  # an attempt that is resumed keeps its dates
        split, newest = trial.read_record()["requested"]["data"]["split"], split["end"]
        if split["end"] != newest:
            say(
                f"{out} was begun on data up to {split['end']}, and keeps to those. To use the "
                f"store up to {newest}, give another --out."
            )
    settings = merged([settings, {"data": {"split": split}}], overrides)
    if final:
        new.require_own()
    train(settings, trial.folder)
    if final:
        train([settings, {"final": True}], new.folder)
    if launch.is_first():
        _judge(old, trial, new.folder)
    return new.folder


def _settings(old: Run, store: str) -> dict[str, Any]:
    """The run's settings as they were resolved, but for the dates and codes of its store."""
    stored, asked = old.experiment().model_dump(mode="json"), old.read_record()["requested"]
    data = stored["data"] | {"store": store, "test_store": None, "split": {}}
    data["missing"] = asked["data"].get("missing")
    trainer = {k: v for k, v in stored["trainer"].items() if k != "precision"}
    return stored | {"data": data, "trainer": trainer, "final": False}


def _later_split(old: Run, store: str, final: bool) -> dict[str, Any]:
    """A third of the newer times each for training, validation and test, unless that is too few."""
    schema, split = old.schema(), old.experiment().data.split
    clock, periods = schema.clock, splits.periods_of(split, schema.clock)
    learned = max(
        stop for part in (periods.training, periods.validation) for _, stop in part.ranges
    )
    ended = splits.span_of(split, clock)[1]
    source = source_for(schema, mark_moved(schema, open_store(store)))
    newest = newest_target(source, schema.targets, after=learned - 1)
    stop = learned if newest is None else newest + 1
    if stop <= ended and not (final or old.experiment().final):
        raise UserError(
            f"{store} has no target after {clock.label(ended - 1)}, where {old.folder} ends. "
            "Append newer data, or give --final to learn from its test period too."
        )
    least = LEAST_HORIZONS * max(schema.horizon, 2)
    if stop - learned < 2 * least:
        raise UserError(
            f"{old.folder} has learned until {clock.label(learned - 1)}. To judge a new model, "
            f"{store} must have {2 * least} steps of {clock} after that; it has {stop - learned}."
        )
    first = max(periods.training.ranges[0][0], source.start)
    if stop - first < 3 * least:
        raise UserError(
            f"{store} begins at {clock.label(first)}, which leaves too little to learn from. A "
            "model is trained anew, so give a store with the earlier data too."
        )
    if first > (began := periods.training.ranges[0][0]):
        say(
            f"{store} begins at {clock.label(first)}, and {old.folder} learned from "
            f"{clock.label(began)} on. The new model starts anew, without those earlier times."
        )
    length = max((stop - ended) // 3, round(LEAST_SHARE * (stop - first)), least)
    length = min(length, (stop - first) // 3)
    test = max(stop - length, (learned + stop) // 2)
    steps = {"start": first, "validation": test - length, "test": test, "end": stop - 1}
    return {key: clock.label(step) for key, step in steps.items()}


def _judge(old: Run, trial: Run, out: Path) -> None:
    """Score a copy of the model in service, so that its own folder stays as it is."""
    data, previous = trial.experiment().data, out / "previous"
    with replacing(previous, stale=["*"]) as copy:
        shutil.copytree(old.folder, copy, ignore=shutil.ignore_patterns(".*", *_NOT_THE_MODEL))
    say(f"Scoring {old.folder} on the same times")
    times = {"data.split.test": data.split.test, "data.split.end": data.split.end}
    scored = evaluate(previous, data.store, times | {"trainer.devices": 1, "trainer.num_nodes": 1})
    assert scored
    score = "mae" if trial.load_model().loss in ("mae", "huber") else "rmse"
    page = out / "retraining.html"
    result = compare([scored, trial.folder], page, score, against=OLD, labels=[OLD, NEW])
    targets = {str(name): _verdict(rows, score) for name, rows in result.overall.groupby("target")}
    better = all(found[NEW] < found[OLD] for found in targets.values())
    about = {"version": RETRAINING_VERSION, "better": better, "score": score}
    write_json(out / "retraining.json", about | {"period": result.period, "targets": targets})
    say(f"On {result.period}, which neither model has learned from:")
    for name, found in targets.items():
        chance = "" if found["significant"] else ", a difference that may be chance"
        say(f"  {name}: {score.upper()} {found[NEW]:.4g} {NEW}, {found[OLD]:.4g} {OLD}{chance}")
    say(
        f"The retrained model {'beats' if better else 'does not beat'} the one in service. "
        f"The comparison is {page}"
    )


def _verdict(rows: pd.DataFrame, score: str) -> dict[str, Any]:
    by_model = rows.set_index("model").to_dict("index")
    p_value = by_model[NEW]["p_value"]
    return {label: by_model[label][score] for label in (OLD, NEW)} | {
        "count": by_model[NEW]["count"],
        "p_value": None if pd.isna(p_value) else p_value,
        "significant": bool(p_value < SIGNIFICANT),
    }
