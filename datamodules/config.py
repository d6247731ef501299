"""The `data` section of an experiment, and the settings by which a model shapes its features."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from datamodules.common.errors import suggestion
from datamodules.common.settings import Settings
from datamodules.derived import Derived

MAX_HORIZON = 2_000
MAX_VARIABLES = 256
MAX_DERIVED = 16
CANDIDATES = 64
"""Neighbours and regional means come from this many nearest stations."""

MAX_LINKS = 1_024
"""The most links of `data.edges` that may lead to one station."""


def _as_list(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else [value]


def _as_text(value: Any) -> Any:
    return value if value is None or isinstance(value, float) else str(value)


Names = Annotated[list[str], BeforeValidator(_as_list), Field(max_length=MAX_VARIABLES)]
Location = Annotated[str, BeforeValidator(_as_text)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Boundary = Annotated[Fraction | str | None, BeforeValidator(_as_text)]


class Split(Settings):
    """Where the training, validation and test periods lie. Times are on the store's own axis."""

    start: Boundary = None
    """The first time used. Default: the first observed target."""
    validation: Boundary = None
    """Where validation starts: a date, or a share of the observed times. Default: 0.7."""
    test: Boundary = None
    """Where the test period starts: a date, or a share of the observed times. Default: 0.85.
    A date before `start` tests on earlier times than are trained on."""
    end: Boundary = None
    """The last time used; a date alone includes its whole day. Default: the last observed target."""
    test_end: Boundary = None
    """The last time of a test period that lies before `start`. Default: just before `start`."""
    history: Boundary = None
    """The first time that is read, if forecasts are to draw on times before the first period.
    Default: `start`, or the first observed target if the test period lies before `start`."""
    by: Literal["both", "target"] = "both"
    """A forecast is tested if `both` its issue time and its target time lie in the test period.
    With `target` it may be issued before, so that every lead is scored at the same times."""
    scheme: Literal["single", "rolling", "blocked"] = "single"
    """`rolling` cuts the test period into `folds` parts and moves the origin up to part `fold`.
    `blocked` cuts the whole span: part `fold` tests, the part before validates, the rest trains."""
    folds: int = Field(5, ge=2, le=100)
    """The number of parts of a rolling or blocked split."""
    fold: int = Field(0, ge=0)
    """The part that this run tests on, from 0."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.fold >= self.folds:
            raise ValueError(f"fold counts from 0, so it must be under folds ({self.folds}).")
        if self.scheme == "blocked" and self.folds < 3:
            raise ValueError("a blocked split needs at least 3 folds.")
        return self


class DataConfig(Settings):
    """What to forecast, and from what."""

    store: Location
    """A Zarr or netCDF store: a path, or an fsspec URL of a Zarr store."""
    targets: Annotated[Names, Field(min_length=1)]
    """The variables to forecast."""
    past: Names | None = None
    """Inputs known up to the issue time. With neither `past` nor `future`: all other variables."""
    future: Names | None = None
    """Inputs also known for the times being forecast."""
    static: Names = Field([])
    """Attributes of the stations. A blank number takes the mean; text becomes categories."""
    horizon: int | None = Field(None, ge=0, le=MAX_HORIZON)
    """The last lead, in the store's steps. Default: a day's worth, at most 48 and at least 1;
    with `derived`, to the end of the next period."""
    derived: dict[str, Derived] = Field({}, max_length=MAX_DERIVED)
    """Quantities made from a target, as in `{mda8: {of: O3, mean: 8h, per: 1D, take: max}}`."""
    split: Split = Field(default_factory=Split)
    test_store: Location | None = None
    """Test on the whole of this store, and split `store` into training and validation only."""
    wind: tuple[str, str] | None = None
    """The eastward and northward wind. Default: `wind_u` and `wind_v`, if they are inputs."""
    delay: str = "0h"
    """How long after `issued` a weather run is published, such as `4h`."""
    target_history: bool = True
    """False keeps the targets out of the inputs; `horizon: 0` then predicts the current step."""
    edges: Location | None = None
    """A table of `source`, `target` and attributes, or an adjacency matrix as CSV or `.npy`, in
    place of the nearest neighbours."""
    holidays: Location | None = None
    """A country's code, such as `US` or `DE-BY`, or a table whose first column holds dates."""
    stations: Annotated[list[str], BeforeValidator(_as_list)] | None = None
    """Use only these stations. Default: all."""
    hold_out: Fraction | Annotated[list[str], BeforeValidator(_as_list)] = Field([])
    """Stations, or a share of them, that no model sees. They are scored as unmonitored places."""
    bounds: dict[str, tuple[float | None, float | None]] = Field({})
    """A target's lowest and highest value. Default: at least 0 if it was never negative in
    training and is not a temperature, and at most 1 or 100 if it evidently is a share."""
    missing: dict[str, Annotated[list[float], BeforeValidator(_as_list)]] | None = None
    """Each variable's codes for a missing value, or `[]` for none. Default: numbers such as 9999
    or -200 that stand apart from its values in the training period."""
    repair: Names = Field([])
    """Inputs whose gaps are filled from the same hour of similar earlier days."""
    memory: float = Field(2.0, gt=0)
    """Gigabytes of features up to which they stay in memory; larger ones stream from a cache."""
    cache: Location | None = None
    """The folder of feature caches, which all ranks must see. Default: beside the run folder."""

    @model_validator(mode="before")
    @classmethod
    def _blank_is_default(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {k: v for k, v in values.items() if v is not None or k not in cls.model_fields}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in set(self.targets) & set(self.future or []):
            raise ValueError(f"the target {name} is under future, which would leak the answer.")
        for name in set(self.targets) & set(self.past or []):
            if not self.target_history:
                raise ValueError(f"the target {name} is under past, but target_history is false.")
            self.past = [other for other in self.past or [] if other != name]
        names = [*self.targets, *(self.past or []), *(self.future or []), *self.static]
        for name in {name for name in names if names.count(name) > 1}:
            raise ValueError(f"{name} is listed twice; keep one entry (future includes the past).")
        if self.horizon == 0 and self.target_history:
            raise ValueError("horizon 0 would predict a known value; set target_history: false.")
        for name, (low, high) in self.bounds.items():
            if name not in self.targets or (low is not None and high is not None and low >= high):
                raise ValueError(f"bounds of {name}: give a target and [lowest, highest].")
        for name, derived in self.derived.items():
            if not re.fullmatch(r"\w[\w.\- ]{0,63}", name) or name in names:
                raise ValueError(f"derived: give '{name:.64}' a plain name that no variable has.")
            if derived.of not in self.targets:
                hint = suggestion(derived.of, self.targets)
                raise ValueError(f"derived: {name} is of {derived.of}, which is no target. {hint}")
        if not self.delay[-1:].isalpha() or not _seconds(self.delay) >= 0:
            raise ValueError(f"delay must be a duration such as 4h, not '{self.delay}'.")
        return self

    @property
    def delay_seconds(self) -> int:
        """The publication delay of weather runs."""
        return int(_seconds(self.delay))


def _seconds(duration: str) -> float:
    try:
        return pd.Timedelta(duration).total_seconds()
    except ValueError:
        return float("nan")


class FeatureSettings(Settings):
    """How a model wants its inputs. Each model's settings include these."""

    neighbours: int = Field(12, ge=0, le=MAX_LINKS)
    """Neighbours of each station."""
    nearest: int = Field(4, ge=1)
    """How many of them are the nearest; the rest are spaced geometrically out to the 64th."""
    coverage: float = Field(0.5, ge=0, le=1)
    """A neighbour must have this share of the best-covered station's training observations."""
    level: bool = True
    """Take targets and skewed past inputs relative to their trailing mean."""
    logarithm: bool = True
    """Take skewed non-negative variables on a logarithmic scale."""
    long_history: bool | None = False
    """Read the same hour of earlier days and weeks or, without the targets' history, the inputs'
    means over up to a year."""
    nudge: bool | None = None
    """Correct a weather run by its error at the issue time, which fades over some 6 hours. Default:
    for `wlstme`."""
    tile: int = Field(128, ge=1, le=4_096)
    """The most stations that are computed together."""

    former_defaults: ClassVar[dict[str, Any]] = {}
    """What runs of format version 1 recorded for settings that now default to a blank."""

    def for_data(self, config: DataConfig) -> Self:
        """With those settings filled in that a model leaves to the kind of task."""
        return self

    def alternatives(self, config: DataConfig) -> list[dict[str, Any]]:
        """Changes to `for_data`'s choices that pilot runs should try, in turn."""
        return []
