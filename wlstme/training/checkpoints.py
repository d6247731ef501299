"""Reading checkpoints, which hold tensors and plain values only."""

import os
import pickle
from dataclasses import dataclass
from typing import Any

import torch

from datamodules.common.errors import UserError
from datamodules.common.files import check_version

CHECKPOINT_VERSION = 3
"""In version 1 the optimiser had a state for each weight, not one for all."""
VERSION_KEY = "wlstme_checkpoint_version"


@dataclass(frozen=True)
class Refit:
    """The last stage of training, which learns from the validation period too."""

    first: int
    """The step at which validated training ended."""
    steps: int
    validated: dict[str, torch.Tensor]
    """The weights that it starts from. Only these can still be measured on the validation period."""

    @classmethod
    def of(cls, checkpoint: dict[str, Any]) -> "Refit | None":
        """The refit that a checkpoint was written in, if any."""
        return cls(**checkpoint["refit"]) if "refit" in checkpoint else None


def read_checkpoint(path: str | os.PathLike[str], way_out: str = "") -> dict[str, Any]:
    """A checkpoint's content, on the CPU."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint[VERSION_KEY]
    except (RuntimeError, EOFError, LookupError, TypeError, pickle.UnpicklingError):
        raise UserError(f"{path} is damaged, or is not a checkpoint of wlstme.{way_out}") from None
    check_version(version, CHECKPOINT_VERSION, path, way_out.strip())
    return checkpoint


def averaged_weights(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The weights that forecasts use."""
    weights = checkpoint["state_dict"]
    return {n.removeprefix("average."): w for n, w in weights.items() if n.startswith("average.")}
