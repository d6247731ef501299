"""A run's folder: what lies where, and its trained model."""

import hashlib
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from datamodules.common.console import say
from datamodules.common.errors import UserError, listing
from datamodules.common.files import read_versioned, replacing, write_json, write_text
from datamodules.common.locks import try_lock
from datamodules.common.settings import as_yaml, read_yaml
from datamodules.loading import residency
from datamodules.schema import Schema
from datamodules.schema.fitting import open_source
from datamodules.splits import Period
from datamodules.station_data import StationData, source_for
from datamodules.store.opening import StoreLike, open_store
from datamodules.store.source import Source
from wlstme import __version__
from wlstme.cluster import ranks
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.models import Model
from wlstme.registry import model_class
from wlstme.runs import trust
from wlstme.runs.config import RECORD, Experiment, Overrides, RunSettings, load_experiment, merged

RUN_VERSION = 3
LOCK = ".lease"
CACHE = ".wlstme-cache"
PILOTS = "pilots.json"
TRIAL = "trial"
"""Inside a final fit from `retrain`: the run that was scored, which is trained first."""
HARDWARE = ("accelerator", "devices", "num_nodes", "strategy")
FITTED_TO_MODEL = ("uncertainty.json",)


class RunInUse(UserError):
    """Another job holds the run's lock."""


class Run:
    """The folder of one experiment."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.config = self.folder / "config.yaml"
        self.record = self.folder / RECORD
        """The format version, the commit, the settings as asked and as resolved, and the schema."""
        self.pilots = self.folder / PILOTS
        self.checkpoints = self.folder / "checkpoints"
        self.model = self.folder / "model"
        self.history = self.folder / "metrics.csv"
        self.test = self.folder / "test"
        self.report = self.folder / "report.html"
        self._shared: dict[str, Any] | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out, on any node."""
        fresh = not self.folder.exists()
        self.require_own()
        self.folder.mkdir(parents=True, exist_ok=True)
        if (lock := try_lock(self.folder / LOCK)) is None:
            raise RunInUse(
                f"{self.folder} is in use by a job that is still running. Wait for it, or choose "
                "another --out."
            )
        try:
            for folder in (self.folder, self.checkpoints):
                for leftover in folder.glob(".*.*.partial"):
                    shutil.rmtree(leftover, ignore_errors=True)
            yield
        finally:
            lock.release()
            if fresh:  # a refused command leaves nothing behind
                with suppress(OSError):
                    self.folder.rmdir()

    def locked_by_first(self) -> AbstractContextManager[None]:
        """`locked` on the first rank, which alone writes."""
        return nullcontext() if ranks.rank() else self.locked()

    def require_own(self) -> None:
        """Refuse a folder that is in use for something other than a run."""
        if self.folder.is_file():
            raise UserError(f"{self.folder} is a file. Give --out a folder.")
        ours = (LOCK, ".lock", CACHE, PILOTS, *[TRIAL] * (self.folder / TRIAL / RECORD).exists())
        names = sorted(path.name for path in self.folder.glob("*"))
        names = [name for name in names if not (name.startswith(ours) or name.endswith(".partial"))]
        if names and not self.record.is_file():
            raise UserError(
                f"{self.folder} is not a run, but holds {listing(names, 3)}. Choose another --out."
            )

    def has_weights(self) -> bool:
        """Whether anything has been learned that starting afresh would lose."""
        return self.model.exists() or self.test.exists() or self.has_checkpoints()

    def has_checkpoints(self) -> bool:
        """Whether a network's training can go on from here."""
        return any(self.checkpoints.glob("*.ckpt"))

    def begin(self, requested: dict[str, Any], experiment: RunSettings, schema: Schema) -> None:
        """Write down what this run is."""
        self.history.unlink(missing_ok=True)
        record = {
            "version": RUN_VERSION,
            "id": secrets.token_hex(6),
            "wlstme": __version__,
            "commit": current_commit(),
            "requested": requested,
        }
        self._describe(record | {"schema": schema.to_json()}, experiment)

    def resume(self, experiment: Experiment) -> None:
        """Write down the paths, devices and scoring that the run goes on with."""
        record = self.read_record()
        then, now = record["resolved"], experiment.model_dump(mode="json")
        if (
            EvaluationSettings.parse(then["evaluation"]) != experiment.evaluation
            or then["data"]["test_store"] != now["data"]["test_store"]
        ):
            self._drop_results()
        if then != now or not self.config.exists():
            self._describe(record, experiment)

    def _describe(self, record: dict[str, Any], experiment: RunSettings) -> None:
        resolved = experiment.model_dump(mode="json")
        write_json(self.record, record | {"resolved": resolved})
        write_text(self.config, as_yaml(resolved))

    def _drop_results(self) -> None:
        self.report.unlink(missing_ok=True)
        (self.test / "metrics.json").unlink(missing_ok=True)  # first, as it marks a whole folder
        shutil.rmtree(self.test, ignore_errors=True)

    def read_record(self) -> dict[str, Any]:
        """The content of `run.json`."""
        if self._shared:
            return self._shared
        if not self.record.is_file():
            raise UserError(f"{self.folder} is not a run's folder. `wlstme train --out` makes one.")
        record = read_versioned(self.record, RUN_VERSION, "Restore it, or train again.")
        if not all(isinstance(record.get(k), dict) for k in ("requested", "resolved", "schema")):
            raise UserError(f"{self.record} is damaged. Restore it, or train again.")
        return record

    def share_record(self) -> None:
        """Give the other ranks the first one's `run.json`: on NFS they may not see it yet."""
        record = ranks.first(self.read_record)
        self._shared = record if ranks.rank() else None

    def resolved(self) -> dict[str, Any]:
        """The experiment's settings as they were recorded. A pretraining run has none."""
        resolved = self.read_record()["resolved"]
        if "data" not in resolved:
            raise UserError(
                f"{self.folder} is a run of `wlstme pretrain`. Once it has finished, it serves "
                "`forecast --target`, and `train --model=pretrained` as model.weights."
            )
        return resolved

    def experiment(self, overrides: Overrides = ()) -> Experiment:
        """The resolved settings. Of edits to `config.yaml`, only the store's place counts.

        Where and with whom it once ran says nothing about this time, so that is left out.
        """
        resolved = self.resolved()
        edited = self.config.exists() and not self._shared
        data = read_yaml(self.config).get("data") if edited else None
        moved = {"store": data["store"]} if isinstance(data, dict) and "store" in data else {}
        trust.confirm(merged((), overrides))
        stored = trust.confirmed(merged([resolved, {"data": moved}]))[0]
        trainer = {k: v for k, v in stored["trainer"].items() if k not in HARDWARE}
        return load_experiment(stored | {"trainer": trainer, "dask": {}}, overrides)

    def schema(self) -> Schema:
        """What training fixed about the data."""
        return Schema.from_json(self.read_record()["schema"])

    def save_model(self, model: Model) -> None:
        """Keep a fitted model. If it differs from the last one, that one's results are removed."""
        with replacing(self.model, stale=["*"]) as folder:
            folder.mkdir()
            model.save(folder)
            if not self.model.is_dir() or _contents(folder) != _contents(self.model):
                self._drop_results()
                for stale in FITTED_TO_MODEL:
                    (self.folder / stale).unlink(missing_ok=True)

    def load_model(self) -> Model:
        """The fitted model."""
        settings = self.experiment().model
        if not self.model.is_dir():
            raise UserError(f"{self.folder} has not finished. Run `wlstme train` again to resume.")
        model = model_class(settings.name)(settings, self.schema())
        model.load(self.model)
        return model

    def cache(self, experiment: Experiment) -> Path:
        """The folder of feature caches, which the runs beside this one share by default."""
        return Path(experiment.data.cache or Path(os.path.abspath(self.folder)).parent / CACHE)

    def station_data(self, schema: Schema, source: Source, experiment: Experiment) -> StationData:
        """A source as a model reads it, resident or cached. All ranks must call it."""
        from wlstme.cluster import launch
        from wlstme.cluster.workers import workers

        with workers(experiment.dask):
            data = residency.station_data(schema, source, experiment.data, self.cache(experiment))
            data.issue_ranges(Period.of((source.start, source.stop)))  # while the work is shared
        for name, code in sorted(source.blanked) if launch.is_first() else ():
            if code not in (experiment.data.missing or {}).get(name, ()):
                say(f"{name} holds {code:g}, which is read as a missing value.")
        return data

    def open_data(
        self, experiment: Experiment | None = None, store: StoreLike | None = None
    ) -> StationData:
        """The run's own stations and times, or the whole of another store. All ranks must call it."""
        experiment, schema = experiment or self.experiment(), self.schema()
        source = (
            own_source(schema, experiment)
            if store is None
            else source_for(schema, open_store(store))
        )
        return self.station_data(schema, source, experiment)


def own_source(schema: Schema, experiment: Experiment) -> Source:
    """A run's stations and times in its store, however that has grown since."""
    source_for(schema, open_store(experiment.data.store))
    return open_source(experiment.data, schema.stations.ids)


def _contents(folder: Path) -> dict[Path, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).digest() for path in files}


def current_commit() -> str | None:
    """The commit of this code, if it runs from a checkout. `-dirty` marks changes since."""
    checkout = Path(__file__).parents[2]
    if not ((checkout / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    found = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
    return found.stdout.strip() or None
