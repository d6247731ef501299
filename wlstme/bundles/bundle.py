"""A bundle: all that a forecast needs of a run, as ONNX, JSON and arrays, with checksums."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules.common.errors import UserError, listing
from datamodules.common.files import read_versioned, write_json
from datamodules.schema import Schema
from wlstme.bundles.runtime import RUNTIMES
from wlstme.evaluation.uncertainty import Uncertainty
from wlstme.models import GRAPH_FILE, Model
from wlstme.registry import is_built_in, model_class
from wlstme.runs.folder import Run

BUNDLE_VERSION = 3
METADATA_FILE = "bundle.json"
_WAY_OUT = "Copy the bundle again, or export it anew."


@dataclass(frozen=True)
class Trained:
    """A fitted model, with the calibration and thresholds of its run."""

    model: Model
    uncertainty: Uncertainty

    @classmethod
    def of_run(cls, run: Run) -> "Trained":
        """A finished run's model. A network's needs torch."""
        model = run.load_model()
        found = Uncertainty.of_run(run.folder, model.schema, model.quantiles, model.threshold)
        return cls(model, found)

    @property
    def history(self) -> int:
        """The steps up to an issue time that its forecast and ranges can depend on."""
        adaptation, clock = self.uncertainty.adaptation, self.model.schema.clock
        reaches = [derived.reach(clock) for derived in self.uncertainty.derived.values()]
        return max([self.model.history + (adaptation.steps if adaptation else 0), *reaches])

    @property
    def observed_future(self) -> list[str]:
        """The `future` inputs whose values came from no weather run when it was calibrated."""
        schema = self.model.schema
        names = self.uncertainty.observed_future
        if names is None:
            names = [name for name in schema.future if name not in schema.runs and schema.horizon]
        return [name for name in names if name in self.model.inputs]

    @property
    def note(self) -> str:
        """The warning that goes wherever its scores and ranges do, or empty text."""
        if not (names := self.observed_future):
            return ""
        return (
            f"The model was validated on the stored values of {listing(names)} at the times "
            "forecast, not on weather runs. If observed weather stood in for a forecast there, its "
            "scores are better and its ranges narrower than daily use will bear out."
        )


def is_bundle(folder: Path) -> bool:
    """Whether a folder is a bundle, or what is left of one."""
    return (folder / METADATA_FILE).exists() or (folder / GRAPH_FILE).exists()


def seal(folder: Path, metadata: dict[str, Any]) -> None:
    """Write the metadata, with checksums of the folder's files and of itself."""
    files = {
        path.relative_to(folder).as_posix(): _file_digest(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path != folder / METADATA_FILE
    }
    content = json.loads(json.dumps({"version": BUNDLE_VERSION, **metadata, "files": files}))
    write_json(folder / METADATA_FILE, content | {"checksum": _content_digest(content)})


def read_metadata(folder: Path) -> dict[str, Any]:
    """The content of `bundle.json`, once it and every file are found to be as exported."""
    content = read_versioned(folder / METADATA_FILE, BUNDLE_VERSION, _WAY_OUT)
    if content.pop("checksum", None) != _content_digest(content):
        raise _damaged(folder, f"{METADATA_FILE} was edited")
    for name, digest in content["files"].items():
        if not (folder / name).is_file():
            raise _damaged(folder, f"{name} is missing")
        if _file_digest(folder / name) != digest:
            raise _damaged(folder, f"{name} is cut short or was changed")
    return content


def load_bundle(folder: Path) -> Trained:
    """The bundle's model. No name in a bundle chooses code outside this package."""
    metadata = read_metadata(folder)
    schema, settings = Schema.from_json(metadata["schema"]), metadata["model"]
    kind: type[Model] | None = RUNTIMES.get(metadata["runtime"])
    if metadata["runtime"] == "plain" and is_built_in(settings["name"]):
        kind = model_class(settings["name"])
    if kind is None:
        raise UserError(
            f"The bundle {folder} holds a model '{settings['name']}' that this wlstme does not "
            "have. Upgrade wlstme to use it."
        )
    model = kind(kind.Settings.parse(settings, "model"), schema)
    model.load_export(folder)
    return Trained(model, Uncertainty.from_json(metadata["uncertainty"]))


def _damaged(folder: Path, fault: str) -> UserError:
    return UserError(f"The bundle {folder} is damaged: {fault}. {_WAY_OUT}")


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _content_digest(content: dict[str, Any]) -> str:
    """Of the values, so that other line ends or indents do no harm."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
