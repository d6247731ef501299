"""The config reference, from the settings themselves: `python -m wlstme.cli.reference`."""

import json
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from datamodules.common.settings import Settings
from datamodules.config import DataConfig, Split
from datamodules.loading.corpus import StoreSettings
from wlstme.cluster.settings import DaskSettings
from wlstme.cluster.trainer_settings import TrainerSettings
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.models import ModelSettings
from wlstme.networks.base.custom import OwnSettings
from wlstme.networks.base.window import WindowSettings
from wlstme.registry import MODELS, model_class
from wlstme.runs.config import Experiment, RunSettings, WandbSettings
from wlstme.runs.pretraining import Pretraining
from wlstme.training.settings import NetworkSettings
from wlstme.tuning.search_space import TuneSettings

INTRODUCTION = """# Config reference

<!-- Written by `make reference` from the settings' docstrings. -->

Only `data.store` and `data.targets` are required. `--config` may be repeated, and later files win key
by key. Any key can be overridden on the command line, as `--data.horizon=6`, `--model=gbm` or
`--data.past='[NO2, O3]'`. Paths are relative to the working directory. `RUN/config.yaml` holds every
setting as resolved, and trains the same run again.

A file may have 1 MB and 20 levels; a list, 256 variables; a store, 20 million steps.
"""


def reference() -> str:
    """The whole page, in Markdown."""
    sections: list[tuple[str, type[Settings], type[Settings]]] = [
        ("Top level", Experiment, Settings),
        ("`data`", DataConfig, Settings),
        ("`data.split`", Split, Settings),
        ("`model`: every model", ModelSettings, Settings),
        ("`model`: every network", NetworkSettings, ModelSettings),
        ("`model`: every window network", WindowSettings, NetworkSettings),
        ("`model`: a network of your own", OwnSettings, NetworkSettings),
        *_model_sections(),
        ("`trainer`", TrainerSettings, Settings),
        ("`evaluation`", EvaluationSettings, Settings),
        ("`wandb`", WandbSettings, Settings),
        ("`dask`", DaskSettings, Settings),
        ("`tune`", TuneSettings, Settings),
        ("`wlstme pretrain`", Pretraining, RunSettings),
        ("`wlstme pretrain`: each of `stores`", StoreSettings, Settings),
    ]
    return INTRODUCTION + "".join(
        f"\n## {title}\n\n| key | default | meaning |\n|---|---|---|\n" + "".join(_rows(own, base))
        for title, own, base in sections
    )


def _model_sections() -> Iterator[tuple[str, type[Settings], type[Settings]]]:
    """One for each built-in model, or for several that share their settings."""
    names: dict[type[Settings], list[str]] = {}
    for name in MODELS:
        names.setdefault(model_class(name).Settings, []).append(name)
    for own, sharing in names.items():
        base = next(
            b for b in (WindowSettings, NetworkSettings, ModelSettings) if issubclass(own, b)
        )
        yield f"`model`: {', '.join(sharing)}", own, base


def _rows(settings: type[Settings], base: type[Settings]) -> Iterator[str]:
    """A row for each field that `base` does not already describe."""
    for cls in (settings, base):
        cls.model_rebuild()
    for key, field in settings.model_fields.items():
        inherited = base.model_fields.get(key)
        if field.description and not (inherited and _cells(inherited) == _cells(field)):
            yield f"| `{key}` | {_cells(field)} |\n"


def _cells(field: FieldInfo) -> str:
    blank = field.is_required() or field.default_factory or field.default is None
    default = "" if blank else f"`{json.dumps(field.default).replace(chr(34), '')}`"
    return f"{default} | {' '.join((field.description or '').split())}"


if __name__ == "__main__":
    print(reference(), end="")
