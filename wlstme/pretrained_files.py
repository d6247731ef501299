"""Where pretrained weights lie: in this package, or in the `model` folder of a pretraining run."""

from pathlib import Path
from typing import Any

from datamodules.common.errors import UserError
from datamodules.common.files import read_versioned
from datamodules.config import DataConfig
from datamodules.series.pool import MAX_HORIZON

PRETRAINED_VERSION = 1
NAME, DESCRIPTION = "pretrained", "pretrained.json"
SHIPPED = Path(__file__).with_name("weights")


def is_pretrained(place: str) -> bool:
    """Whether a model's name or path is that of pretrained weights."""
    return (_folder(place) / DESCRIPTION).is_file()


def pretrained_files(place: str) -> tuple[Path, dict[str, Any]]:
    """The folder of the weights and their ONNX graph, and the settings that they were made with."""
    if not is_pretrained(place):
        raise UserError(f"{place} is not `{NAME}`, nor a finished run of `wlstme pretrain`.")
    folder = _folder(place)
    return folder, read_versioned(folder / DESCRIPTION, PRETRAINED_VERSION)["model"]


def why_unsuited(config: DataConfig) -> str | None:
    """Why pretrained weights cannot serve a task, if they cannot."""
    if not config.target_history:
        return "it continues a series, so it needs data.target_history"
    if (config.horizon or 0) > MAX_HORIZON:
        return f"its horizon is at most {MAX_HORIZON} steps, not {config.horizon}"
    return None


def _folder(place: str) -> Path:
    return SHIPPED if place.lower() == NAME else Path(place).expanduser() / "model"
