"""`backtest`: retrain on a rolling origin, for several models and seeds, and compare them once."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.common.console import say
from datamodules.common.errors import UserError, counted, listing
from datamodules.common.files import read_versioned, write_json
from datamodules.config import DataConfig
from datamodules.schema import fitting
from datamodules.schema.statistics import observed_times
from datamodules.splits import rolling_origins
from datamodules.store.opening import closing_files
from wlstme.api.compare import compare
from wlstme.api.train import train
from wlstme.cluster import launch
from wlstme.cluster.pausing import Paused, PauseRequests
from wlstme.evaluation import criteria
from wlstme.evaluation.run_groups import MAX_RUNS
from wlstme.registry import model_class
from wlstme.report.typesetting import print_comparison
from wlstme.runs import resumption
from wlstme.runs.config import ConfigLike, Experiment, Overrides, merged
from wlstme.runs.folder import Run, RunInUse
from wlstme.runs.opening import checked

BACKTEST_VERSION = 1
RECORD, PAGE, TABLE = "backtest.json", "report.html", "comparison.csv"


@closing_files()
def backtest(
    config: ConfigLike,
    out: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    every: str = "1MS",
    seeds: int = 1,
    models: Sequence[str] = (),
    score: str = "mae",
) -> Path:
    """Train anew at origins `every` apart in the test period, and compare; return the folder `out`.

    Each run is scored up to the next origin. The same call resumes, or works alongside others.
    """
    if launch.place().size > 1:
        raise UserError("Each process trains runs of its own. Use `sbatch --array`, not srun.")
    if seeds < 1:
        raise UserError("--seeds is the number of seeds, from 1 on.")
    criteria.parse(score)
    folder, chosen = Path(out), _models(config, overrides, models)
    base = checked(next(iter(chosen.values())), ())
    splits = _splits(base.data, every, folder)
    if (count := len(splits) * seeds * len(chosen)) > MAX_RUNS:
        raise UserError(
            f"That makes {count:,} runs, and the limit is {MAX_RUNS:,}. Set --every further apart."
        )
    runs = {
        folder / "runs" / _name(name, seed, split): (values, {"seed": seed, "data.split": split})
        for split in splits
        for name, values in chosen.items()
        for seed in range(base.seed, base.seed + seeds)
    }
    asked = {path: checked(*settings) for path, settings in runs.items()}
    for number, (path, (values, own)) in enumerate(runs.items(), 1):
        if PauseRequests().pending():
            raise Paused("Paused between two runs. The same command resumes.")
        if not _is_finished(Run(path), asked[path]):
            say(f"Run {number} of {count}: {path.name}")
            try:
                train(values, path, own, report=False)
            except RunInUse:
                say("Another job has it.")
    if waiting := sum(not _is_finished(Run(path), one) for path, one in asked.items()):
        say(f"Other jobs have {counted(waiting, 'run')} left; the last to finish compares them.")
        return folder
    labels = [one.model.name for one in asked.values()]
    print_comparison(compare(list(runs), [folder / TABLE, folder / PAGE], score, labels=labels))
    say(f"The comparison is {folder / PAGE}")
    return folder


def _models(
    config: ConfigLike, overrides: Overrides, names: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Each model's experiment. Settings under no model's name go to every model that has them."""
    values, own = merged(config, overrides), merged(config).get("model", {})
    if not names:
        return {checked(values, ()).model.name: values | {"pretrained_if_short": False}}
    common = ({} if "name" in own else own) | merged((), overrides).get("model", {})
    fields = {name: set(model_class(name).Settings.model_fields) for name in names}
    if unknown := set(common).difference(*fields.values()):
        raise UserError(f"model.{min(unknown)} is no setting of {listing(names)}.")
    chosen = {}
    for name, known in fields.items():
        section = own if own.get("name") == name else {}
        section = section | {key: value for key, value in common.items() if key in known}
        chosen[name] = values | {"model": section | {"name": name}}
        checked(chosen[name], ())
    return chosen


def _splits(config: DataConfig, every: str, folder: Path) -> list[dict[str, str]]:
    """Each origin's split. They are recorded, so that a growing store does not move them."""
    asked = {"every": every, "split": config.split.model_dump(exclude_defaults=True)}
    if (folder / RECORD).exists():
        record = read_versioned(folder / RECORD, BACKTEST_VERSION)
        if record["asked"] != asked:
            raise UserError(
                f"{folder} holds a backtest with {record['asked']}. Choose another --out."
            )
        return record["splits"]
    if folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        raise UserError(f"{folder} holds something other than a backtest. Choose another --out.")
    resolved = fitting.resolve(config)
    if config.test_store or resolved.split.test_end or config.split.scheme != "single":
        raise UserError(
            "A backtest cuts the last period of data.store itself. Drop data.test_store and "
            "data.split.scheme, and let data.split.test follow the training period."
        )
    source = fitting.open_source(resolved)
    observed = source.start + observed_times(source, config.targets).nonzero()[0]
    splits = rolling_origins(resolved.split, source.clock, observed, every, resolved.horizon or 0)
    if len(splits) <= MAX_RUNS:
        write_json(folder / RECORD, {"version": BACKTEST_VERSION, "asked": asked, "splits": splits})
    return splits


def _is_ours(path: Path) -> bool:
    """Other tasks of an array may have begun already."""
    return path.name.startswith(".") or (path.parent / RECORD).exists()


def _name(model: str, seed: int, split: dict[str, str]) -> str:
    origin = split["test"].removesuffix("T00:00:00").replace(":", "")
    return re.sub(r"[^\w.-]+", "_", f"{model}-seed{seed}-{origin}")


def _is_finished(run: Run, asked: Experiment) -> bool:
    """Whether it has the scores that are asked for. Refuses a run of other settings."""
    if not (run.test / "metrics.json").exists():
        return False
    return run.experiment().evaluation == resumption.resumed(asked, run).evaluation
