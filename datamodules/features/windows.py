"""A window: the arrays that a network reads, for one tile and a run of issue times."""

from dataclasses import dataclass

import numpy as np

from datamodules.features.table import Columns, calendar
from datamodules.schema import Schema


@dataclass(frozen=True)
class Layout:
    """The channels of a window, in plain numbers.

    `series` holds the values (targets, past, future, wind speed), their changes over one step,
    the inputs' anomalies from a trailing mean, each target's level, and whether each target is
    missing just now. `future` holds the future inputs, wind speed, and the daily profiles.
    """

    targets: int
    history: bool
    """Whether the targets are the first values."""
    measured: int
    """The values that are targets or past inputs."""
    values: int
    wind: tuple[int, ...]
    """The values that are the eastward and northward wind."""
    weather: int
    """The channels of `future` before the profiles."""
    future_wind: tuple[int, ...]
    profiles: int
    calendar: int
    per_day: int
    horizon: int
    stride: int
    """Rows of `future` from one issue time to the next: 1, unless weather runs make them differ."""
    lags: int = 0
    """`future` ends with each target's earlier courses. `series` ends with how the present differs
    from the last so many of them, and then with the `averages`."""
    averages: int = 0
    beyond: int = 0
    """Further channels of `series`, which no network sees: the part of each target's level that
    lies beyond those of training."""

    @classmethod
    def of(cls, schema: Schema) -> "Layout":
        """The layout of a schema's windows."""
        ahead = bool(schema.wind) and set(schema.wind) <= set(schema.future)
        wind = schema.wind if set(schema.wind) <= set(schema.inputs) else []
        return cls(
            targets=len(schema.targets),
            history=schema.target_history,
            measured=len(schema.inputs) - len(schema.future),
            values=len(schema.inputs) + bool(wind),
            wind=tuple(schema.inputs.index(name) for name in wind),
            weather=len(schema.future) + ahead,
            future_wind=tuple(schema.future.index(name) for name in schema.wind if ahead),
            profiles=len(schema.targets) * (bool(schema.profile_lags) + schema.courses),
            calendar=calendar(schema, np.arange(1)).shape[1],
            per_day=schema.clock.per_day,
            horizon=schema.horizon,
            stride=schema.horizon + 1 if schema.runs else 1,
            lags=1 if schema.usual_lags else schema.courses,
            averages=len(schema.inputs) * len(schema.averages),
            beyond=len(schema.shifts),
        )

    @property
    def leads(self) -> int:
        """How many leads are forecast."""
        return max(self.horizon, 1)

    @property
    def changes(self) -> slice:
        """The channels of `series` that hold the values' changes."""
        return slice(self.values, 2 * self.values)

    @property
    def level(self) -> slice:
        """The channels of `series` that hold the levels."""
        return slice(start := 3 * self.values - bool(self.wind), start + self.targets)

    @property
    def channels(self) -> int:
        """The width of `series`, as a network sees it."""
        return self.level.stop + self.targets * (self.history + self.lags) + self.averages

    def future_rows(self, first: int, count: int) -> slice:
        """The rows of `future` that `count` issue times need, from the `first`."""
        return slice(first * self.stride, (first + count - 1) * self.stride + self.horizon + 1)

    def lead_index(self, count: int) -> np.ndarray:
        """The row of `future` for each (issue time, lead 0..horizon)."""
        return np.arange(count)[:, None] * self.stride + np.arange(self.horizon + 1)


def series(schema: Schema, layout: Layout, table: np.ndarray) -> np.ndarray:
    """`series` on (node, time, channel), from a table that starts one step earlier."""
    columns = Columns(schema)
    values = _with_speed(table[..., columns.inputs], layout.wind)
    level = shown = table[:, 1:, columns.level]
    if layout.beyond:
        shown = level.clip(*np.array([schema.shifts[n].levels for n in schema.targets], "f4").T)
    parts = [
        values[:, 1:],
        np.diff(values, axis=1),
        table[:, 1:, columns.anomalies],
        shown,
    ]
    if layout.history:
        parts.append(np.isnan(table[:, 1:, columns.observed]))
    if layout.lags:
        earlier = table[:, 1:, columns.lags][..., -layout.lags * layout.targets :]
        parts.append(np.tile(table[:, 1:, columns.season], layout.lags) - earlier)
    parts.append(table[:, 1:, columns.averages])
    if layout.beyond:
        parts.append(level - shown)
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def future(
    schema: Schema, layout: Layout, table: np.ndarray, dates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`future` on (node, row, channel) and its calendar, from a table that runs `horizon` past
    the last issue time."""
    columns = Columns(schema)
    values = table[..., [columns.of[name] for name in schema.future]]
    profiles = table[..., columns.profile.start : columns.lags.stop]
    if schema.runs:
        issues = table.shape[1] - schema.horizon
        rows = (np.arange(issues)[:, None] + np.arange(schema.horizon + 1)).ravel()
        values, profiles, dates = values[:, rows], profiles[:, rows], dates[rows]
        for name, leads in columns.runs.items():
            values[..., schema.future.index(name)] = table[:, :issues, leads].reshape(
                len(table), -1
            )
    return np.concatenate([_with_speed(values, layout.future_wind), profiles], axis=-1), dates


def _with_speed(values: np.ndarray, wind: tuple[int, ...]) -> np.ndarray:
    if not wind:
        return values
    speed = np.sqrt(values[..., wind[0]] ** 2 + values[..., wind[1]] ** 2)
    return np.concatenate([values, (speed[..., None] - 1.2) * 1.3], axis=-1)  # about unit scale
