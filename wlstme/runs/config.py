"""An experiment's settings, from YAML files and command-line overrides."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from pydantic import Field, SerializeAsAny

from datamodules.common.console import say
from datamodules.common.errors import UserError, listing
from datamodules.common.settings import Settings, parse_yaml, read_yaml
from datamodules.config import DataConfig, Location, Names
from wlstme.cluster.settings import DaskSettings
from wlstme.cluster.trainer_settings import TrainerSection
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.models import ModelSettings
from wlstme.registry import model_class
from wlstme.runs import trust

RECORD = "run.json"

ConfigSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
ConfigLike: TypeAlias = ConfigSource | Sequence[ConfigSource]
Overrides: TypeAlias = Mapping[str, Any] | Sequence[str]


class WandbSettings(Settings):
    """Tracking in Weights & Biases."""

    project: str | None = Field(default=None, pattern=r"^[^/\\#?%:]{1,128}$")
    """Naming a project, here or in `WANDB_PROJECT`, puts the run online if you are logged in."""
    entity: str | None = None
    """The team that owns the project."""
    name: str | None = None
    """Default: the name of the run's folder."""
    group: str | None = None
    """Runs of one group are drawn together."""
    tags: Names = Field(default=[])
    """Labels of the run."""
    mode: Literal["online", "offline", "disabled"] | None = None
    """`offline` never uploads, and `disabled` records nothing. Default: `WANDB_MODE`."""


class RunSettings(Settings):
    """What `train` and `pretrain` share."""

    seed: int = Field(0, ge=0, lt=2**32)
    """The same seed gives the same weights."""
    trainer: TrainerSection = Field({})
    """Arguments of Lightning's `Trainer`, such as `devices`, `precision` and `max_steps`."""
    wandb: WandbSettings = Field(default_factory=WandbSettings)


class Experiment(RunSettings):
    """All settings of a run."""

    data: DataConfig
    model: SerializeAsAny[ModelSettings]
    """A model's name, or its `name` with settings. Default: `wlstme`."""
    pretrained_if_short: bool = False
    """Fine-tune `pretrained` in place of a default `wlstme` if the record is short and has few
    stations. Default: true if the config says nothing of the model."""
    warm_start: Location | None = None
    """A run or checkpoint whose weights start this run. Its stations may be others."""
    final: bool = False
    """Learn from all times, and keep no test period. Ranges are still calibrated on validation."""
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    dask: DaskSettings = Field(default_factory=DaskSettings)


def load_experiment(config: ConfigLike = (), overrides: Overrides = ()) -> Experiment:
    """Merge files or mappings in order, apply overrides, and validate the result."""
    values = merged(config, overrides)
    values.setdefault("pretrained_if_short", not values.get("model"))
    model = {"name": "wlstme"} | (values.get("model") or {})
    values["model"] = model_class(str(model["name"])).Settings.parse(model, "model")
    return Experiment.parse({"data": {}} | {k: v for k, v in values.items() if v is not None})


def merged(config: ConfigLike = (), overrides: Overrides = ()) -> dict[str, Any]:
    """The settings as plain values, before validation. Later sources win, key by key."""
    sources = [config] if isinstance(config, str | os.PathLike | Mapping) else config
    layers = [
        source if isinstance(source, Mapping) else _read(os.fspath(source)) for source in sources
    ]
    pairs = overrides.items() if isinstance(overrides, Mapping) else parse_overrides(overrides)
    # A model's name goes first, or it would discard the settings typed before it.
    ordered = sorted(pairs, key=lambda pair: not _names_model(*pair))
    values: dict[str, Any] = {}
    for layer in [*layers, *(_nested(key, value) for key, value in ordered)]:
        if (model := layer.get("model")) is not None:
            model = model if isinstance(model, Mapping) else {"name": model}
            earlier = values.get("model", {})
            if model.get("name", earlier.get("name")) != earlier.get("name", model.get("name")):
                del values["model"]  # one model's settings mean nothing to another
            layer = {**layer, "model": model}
        values = _merge(
            values, {key: value for key, value in layer.items() if key != "model" or value}
        )
    return values


def parse_overrides(arguments: Iterable[str]) -> list[tuple[str, Any]]:
    """Keys and values from `--data.horizon=6` or `--data.horizon 6`. Values are YAML."""
    pairs, words = [], iter(arguments)
    for word in words:
        key, equals, text = word.removeprefix("--").partition("=")
        if not equals and (
            not word.startswith("--") or (text := next(words, "--")).startswith("--")
        ):
            raise UserError(f"Cannot read '{word}'. Write an override as --data.horizon=6.")
        pairs.append((key, parse_yaml(text, f"The value of --{key}")))
    return pairs


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by their dotted keys. An empty mapping is a value."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= {f"{key}.{rest}": leaf for rest, leaf in flattened(value).items()}
        else:
            flat[str(key)] = value
    return flat


def _read(path: str) -> dict[str, Any]:
    values = read_yaml(path)
    if os.path.exists(os.path.join(os.path.dirname(path), RECORD)):
        values, left_out = trust.confirmed(values)
        if left_out:
            say(
                f"Ignoring {listing(left_out)} in the run's {path}. To use them, give them yourself."
            )
    return values


def _names_model(key: str, value: Any) -> bool:
    return key in ("model", "model.name") and isinstance(value, str)


def _nested(key: str, value: Any) -> dict[str, Any]:
    """A dot between two digits belongs to a name, as in `data.bounds.PM2.5`."""
    for part in reversed(re.split(r"(?<!\d)\.|\.(?!\d)", key)):
        value = {part: value}
    return value


def _merge(base: Any, change: Any) -> Any:
    if not isinstance(change, Mapping):
        return change
    base = base if isinstance(base, Mapping) else {}
    return {**base, **{key: _merge(base.get(key), value) for key, value in change.items()}}
