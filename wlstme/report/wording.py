"""Names, units and times as a reader expects to see them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from datamodules.common.errors import UserError, suggestion
from datamodules.store.clock import DAY, Clock

_SPELLINGS = {"degC": "°C", "degF": "°F", "degree_Celsius": "°C", "percent": "%", "1": ""}
_POWERS = {"1": "", "2": "²", "3": "³"}


def figure(value: float | None, form: str = "#.4g") -> str:
    """A score as text, or a dash for one that is undefined."""
    if value is None or value != value:
        return "-"
    return f"{value:,.0f}" if form == "#.4g" and abs(value) >= 1_000 else f"{value:{form}}"


def amount(value: float | None, units: str, form: str = "#.4g") -> str:
    """A figure with its units, if it has any."""
    return f"{figure(value, form)} {units}".strip()


def unit_text(units: object) -> str:
    """CF units such as `ug m-3` as `µg/m³`."""
    text = re.sub(
        r" ([A-Za-z]+)(?:\*\*|\^)?-([123])\b", lambda m: f"/{m[1]}{_POWERS[m[2]]}", f"{units}"
    )
    text = re.sub(r"\bm(?:\*\*|\^)?([23])\b", lambda m: f"m{_POWERS[m[1]]}", text)
    return _SPELLINGS.get(text, re.sub(r"^ug\b", "µg", text))


def with_units(name: str, units: str) -> str:
    """An axis title."""
    return f"{name} ({units})" if units else name


def lead_text(lead: int, clock: Clock) -> str:
    """A lead as a duration, such as `6 h`."""
    size, unit = str(clock).split()
    count = lead * int(size)
    return f"{count} {'months' if clock.months and count != 1 else unit}"


def time_title(clock: Clock) -> str:
    """The title of an axis of wall-clock times."""
    return with_units("Time", clock.zone or "") if clock.duration < DAY else "Date"


def percent(share: float | None) -> str:
    """A share as a percentage, or a dash if it is undefined."""
    return figure(share, ".1%")


def file_name(location: str) -> str:
    """The last part of a path or URL. A page gets mailed; folders, hosts and keys stay out of it."""
    return (
        location.partition("?")[0]
        .replace("\\", "/")
        .rstrip("/")
        .rpartition("/")[2]
        .rpartition("@")[2]
    )


def range_text(levels: Sequence[float] | np.ndarray) -> str:
    """What lies between the outermost quantiles, such as `90% range`."""
    return f"{100 * (levels[-1] - levels[0]):.4g}% range"


def one_of(name: str | None, known: Iterable[str], kind: str) -> str:
    """The target, station or the like that the user named; by default the first."""
    known = list(known)
    if name is not None and str(name) not in known:
        raise UserError(f"There is no {kind} '{name}'. {suggestion(str(name), known)}")
    return known[0] if name is None else str(name)
