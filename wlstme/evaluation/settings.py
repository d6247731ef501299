"""The `evaluation` section of an experiment."""

import math
import re
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BeforeValidator, Field

from datamodules.common.errors import UserError, suggestion
from datamodules.common.settings import Settings
from datamodules.config import DataConfig
from datamodules.store.clock import Clock
from wlstme.evaluation import naive

MAX_THRESHOLDS = 20
MAX_EVERY = 1_000_000
_AXES = ("time", "station", "lead", "period", "scenario", "quantile", "lat", "lon", "held_out")
_ENDINGS = (
    "quantiles",
    "p_above_",
    "p_below_",
    "threshold_above_",
    "threshold_below_",
    "scenarios",
)


def threshold(value: Any) -> float | str:
    """A number, or a percentile as text such as `80%`."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not (0 < number < 100 if text.endswith("%") else math.isfinite(number)):
        raise ValueError(f"write a number, or a training percentile such as 80%, not '{text:.40}'.")
    return f"{number:g}%" if text.endswith("%") else number


def _any_threshold(value: Any) -> float | str:
    """A `threshold`, each station's percentile such as `own 99%`, or the name of an attribute."""
    text = str(value).strip()
    if own := re.fullmatch(r"own[ _]*(.*%)", text, re.IGNORECASE):
        return f"own {threshold(own[1])}"
    is_name = re.fullmatch(r"(?!(nan|inf|infinity|none)$)[^\W\d][\w.\- ]*", text, re.IGNORECASE)
    return text if is_name and isinstance(value, str) else threshold(value)


def _thresholds(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _thresholds(values) for name, values in value.items()}
    values = _as_list(value)
    if len(values) > MAX_THRESHOLDS:
        raise ValueError(f"give at most {MAX_THRESHOLDS} thresholds.")
    return [_any_threshold(one) for one in values]


Thresholds = Annotated[
    list[float | str] | dict[str, list[float | str]], BeforeValidator(_thresholds)
]
Positive = Annotated[float, Field(gt=0)]


def _spacing(value: Any) -> Any:
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    try:
        valid = _seconds(value) > 0 if isinstance(value, str) else value in range(1, MAX_EVERY)
    except (ValueError, TypeError):
        valid = False
    if not valid:
        raise ValueError("write a number of steps from 1 on, or a duration such as 25h.")
    return value


def _seconds(duration: str) -> float:
    return pd.Timedelta(duration).total_seconds()


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


class EvaluationSettings(Settings):
    """What is scored and kept. Thresholds and sizes hold for all targets, or are given by target."""

    above: Thresholds = Field(default=[])
    """Thresholds that give `p_above_X` and warning scores: numbers, percentiles of the network
    such as `99%` or of each station such as `own 99%`, or the names of station attributes."""
    below: Thresholds = Field(default=[])
    """The same for `p_below_X`, such as 0 for frost."""
    warn_at: float | None = Field(default=None, gt=0, lt=1)
    """The probability from which a forecast counts as a warning. Default: for each threshold, the
    one with the best critical success index on the validation period."""
    tolerance: Positive | dict[str, Positive] | None = None
    """Also score the share of forecasts whose error is at most this."""
    rise: Positive | dict[str, Positive] | None = None
    """A sudden rise ends this far above persistence. Default: the training standard deviation."""
    calibrate: bool = True
    """Widen or narrow the quantiles so that they hold on the validation period."""
    adapt: bool | None = None
    """Also scale a network's calibrated ranges by how they held over the last week, or 60 steps.
    Default: in new runs, unless `data.target_history` is off."""
    every: Annotated[int | str, BeforeValidator(_spacing)] = 1
    """Score only issue times this far apart: steps, or a duration. `25h` visits every hour."""
    mask: Annotated[list[float], BeforeValidator(_as_list)] = Field(default=[], max_length=20)
    """Observed values that are not scored, such as the 0 of a traffic sensor that is off."""
    keep: Positive | Literal["all"] = 2.0
    """Gigabytes of predictions to keep, as evenly spread issue times, or `all`. All are scored."""

    def of(self, key: str, target: str) -> Any:
        """A setting's value for one target, or None."""
        value = getattr(self, key)
        return value.get(target) if isinstance(value, dict) else value

    def adapting(self, default: bool | None) -> Self:
        """With this for `adapt`, unless it is given."""
        return self.model_copy(update={"adapt": default}) if self.adapt is None else self

    def steps_apart(self, clock: Clock) -> int:
        """`every` in steps."""
        if isinstance(self.every, int):
            return self.every
        if clock.months or _seconds(self.every) % clock.seconds:
            raise UserError(
                f"evaluation.every: {self.every} is not a whole number of steps of {clock}. "
                "Give a number of steps."
            )
        return int(_seconds(self.every) // clock.seconds)

    def check(self, data: DataConfig) -> None:
        """Refuse settings for a variable that is not a target, and names that results cannot hold."""
        targets = [*data.targets, *data.derived]
        derived = tuple(f"{name}_{end}" for name in targets for end in _ENDINGS)
        references = [f"{name}_{reference}" for name in targets for reference in naive.LABELS]
        references += [f"{name}_{end}" for name in data.derived for end in ("time", "observed")]
        for name in targets:
            if name in (*_AXES, *references) or name.startswith(derived):
                raise UserError(
                    f"data.{'derived' if name in data.derived else 'targets'}: the predictions "
                    f"need the name '{name}' for something else. Rename that variable."
                )
        for key, value in self:
            for name in set(value) - set(targets) if isinstance(value, dict) else ():
                hint = suggestion(name, targets)
                raise UserError(f"evaluation.{key}: {name} is not a target. {hint}")
