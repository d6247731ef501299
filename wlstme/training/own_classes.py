"""The callbacks, loggers and loss that a config names by class path. Only training builds them."""

import inspect
import os
import pkgutil
import sys
from typing import Any, TypeVar

import numpy as np
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from torch import nn

from datamodules.common.errors import UserError
from datamodules.schema import Schema
from wlstme.cluster.trainer_settings import ClassPath, TrainerSettings
from wlstme.nn.losses import Objective
from wlstme.training.settings import NetworkSettings

T = TypeVar("T")
_HOMES: dict[type, str] = {
    Callback: "pytorch_lightning.callbacks",
    Logger: "pytorch_lightning.loggers",
    nn.Module: "torch.nn",
}
"""Where a class is looked for if its path names no module."""


def callbacks_and_loggers(chosen: TrainerSettings) -> tuple[list[Callback], list[Logger]]:
    """The user's own."""
    callbacks = [_instance(entry, Callback, "trainer.callbacks") for entry in chosen.callbacks]
    loggers = [] if isinstance(chosen.logger, bool) else chosen.logger
    return callbacks, [_instance(entry, Logger, "trainer.logger") for entry in loggers]  # type: ignore[type-abstract]


def objective(settings: NetworkSettings, schema: Schema) -> Objective:
    """What training minimises."""
    loss: str | nn.Module = settings.loss
    if settings.loss == "huber" or "." in settings.loss:
        path = "HuberLoss" if settings.loss == "huber" else settings.loss
        named = ClassPath(class_path=path, init_args=settings.loss_options)
        loss = _instance(named, nn.Module, "model.loss")
        if hasattr(loss, "reduction"):  # as torch's losses have
            loss.reduction = "none"  # type: ignore[assignment]
        if any(weight.requires_grad for weight in loss.parameters()):
            raise UserError(
                f"model.loss: the weights of {path} would not be trained. Put them in the network, "
                "which can return an auxiliary loss."
            )
    elif settings.loss_options:
        raise UserError(f"model.loss_options: the loss {settings.loss} has none.")
    stds = [schema.scales[name].local or schema.scales[name].std for name in schema.targets]
    means, spreads = (
        torch.tensor(np.array([known[name] for name in schema.targets], np.float32).T)
        for known in (schema.stations.means, schema.stations.stds)
    )
    kind = getattr(settings, "objective_class", Objective)
    return kind(loss, torch.tensor(stds), spreads, settings.quantiles, settings.peaks, means)


def _instance(entry: Any, base: type[T], key: str) -> T:
    """Nothing is called that is not a subclass of `base`."""
    wanted = f"{_HOMES[base]}.{base.__name__}"
    if not isinstance(entry, ClassPath):
        if not isinstance(entry, base):
            raise UserError(f"{key}: {entry!r:.80} is not an instance of {wanted}.")
        return entry
    path = entry.class_path
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        kind = pkgutil.resolve_name(path if "." in path else f"{_HOMES[base]}.{path}")
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}: cannot import {path} ({error}). Run from the folder that holds its file; "
            f"the library's own are in {_HOMES[base]}."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{key}: {path} is not a subclass of {wanted}.")
    try:
        inspect.signature(kind).bind(**entry.init_args)
    except TypeError as error:
        raise UserError(f"{key}: the arguments do not suit {path}: {error}.") from None
    return kind(**entry.init_args)
