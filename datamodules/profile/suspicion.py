"""Values that are probably not measurements: codes, impossible signs, stuck sensors, spikes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from datamodules.store.missing import Census

STUCK_STEPS = 24
RARE = 0.01
"""Negative values are suspicious in a variable that has fewer than this share of them."""
NEAR, FAR = 2.5, 10
"""A spike lies between so many times the range of the bulk beyond it: more for a heavier tail."""
REPEATED = 3
"""No tail gives the same extreme this often, so `NEAR` is enough then."""
MOST_SPIKES = 5
"""The stations that are listed for each end of a variable."""
BULK = (0.005, 0.995)


Kind = str | float | tuple[int, int]
"""`negative`, `stuck`, a code, or the sign of an extreme with its station."""


class Sighting(NamedTuple):
    """How often something occurs, and its most telling case."""

    count: int  # type: ignore[assignment]
    strength: float
    value: float
    station: int
    step: int


Finding = tuple[str, Sighting]
"""Something for the user to look at, in words, with its most telling case."""


def merged(kind: Kind, first: Sighting, second: Sighting) -> Sighting:
    """The sighting in two parts of a variable together. An extreme counts only its equals."""
    stronger = second if second.strength > first.strength else first
    if isinstance(kind, tuple) and first.strength != second.strength:
        return stronger
    return stronger._replace(count=first.count + second.count)


def sightings(
    values: np.ndarray, stations: np.ndarray, start: int, census: Census
) -> dict[Kind, Sighting]:
    """All that may prove suspicious in values on (station, time), once the bulk is known."""

    def case(count: int | np.integer, strength: float, flat: int | np.integer) -> Sighting:
        row, column = divmod(int(flat), values.shape[1])
        return Sighting(
            int(count),
            float(strength),
            float(values[row, column]),
            int(stations[row]),
            start + column,
        )

    if np.isnan(low := np.fmin.reduce(values, axis=None)):
        return {}
    found: dict[Kind, Sighting] = {
        "negative": case(np.count_nonzero(values < 0), -low, np.argmax(values == low))
    }
    for sign, end in [(-1, np.fmin), (1, np.fmax)]:
        extremes = end.reduce(values, axis=1)
        for row in np.argsort(-sign * extremes, kind="stable")[:MOST_SPIKES]:
            if (there := values[row] == extremes[row]).any():
                flat = row * values.shape[1] + there.argmax()
                found[sign, int(stations[row])] = case(there.sum(), sign * extremes[row], flat)
    for suspect, first in census.add(values).items():
        found[suspect] = case(np.count_nonzero(values == np.float32(suspect)), 0, first)
    repeats = np.zeros(values.shape, bool)
    repeats[:, :-1] = (values[:, 1:] == values[:, :-1]) & (values[:, 1:] != 0)
    starts, after = np.flatnonzero(np.diff(repeats.ravel(), prepend=False)).reshape(-1, 2).T
    if (long := (lengths := after - starts + 1) >= STUCK_STEPS).any():
        found["stuck"] = case(int(lengths[long].sum()), lengths.max(), starts[lengths.argmax()])
    return found


def findings(
    found: dict[Kind, Sighting], sample: np.ndarray, count: int, census: Census
) -> Iterator[Finding]:
    """Judge a variable's sightings against an even sample of its `count` values."""
    codes = sorted(census.codes())
    explained = np.array(codes, np.float32)
    plain = sample[~np.isin(sample, explained)]
    for code in codes:
        often = "once" if found[code].count == 1 else f"{found[code].count:,} times"
        yield f"{often} {code:g}, a common code for a missing value", found[code]
    lowest = found["negative"]
    negative = lowest.count - sum(found[code].count for code in codes if code < 0)
    ends = {sign: _extremes(found, sign) for sign in (-1, 1)}
    constant = lowest.value == ends[1][0].value
    if 0 < negative < RARE * count and lowest.value not in explained and _piles_at_zero(plain):
        yield f"{negative:,} negative, down to {lowest.value:g}", lowest
        del ends[-1]
    for sign, cases in ends.items():
        yield from _spikes([case for case in cases if case.value not in explained], plain, sign)
    if constant:
        yield f"always {lowest.value:g}", lowest
    elif stuck := found.get("stuck"):
        text = f"stuck at {stuck.value:g} for {stuck.strength:,.0f} steps"
        text += f"; {stuck.count:,} values in such stretches" * (stuck.count > stuck.strength)
        yield text, stuck


def _extremes(found: dict[Kind, Sighting], sign: int) -> list[Sighting]:
    cases = [case for kind, case in found.items() if isinstance(kind, tuple) and kind[0] == sign]
    return sorted(cases, key=lambda case: (-case.strength, case.station))[:MOST_SPIKES]


def _spikes(cases: list[Sighting], plain: np.ndarray, sign: int) -> Iterator[Finding]:
    """The extremes that lie further out than the variable's own tail leads one to expect."""
    if not plain.size:
        return
    low, high = np.quantile(plain, BULK)
    dry = sign > 0 and (plain == 0).mean() > 0.5 and (plain > 0).any()
    judged = sign * (plain[plain > 0] if dry else plain)  # rain is judged by its wet times
    bottom, middle, tenth, hundredth, top = np.quantile(judged, [BULK[0], 0.5, 0.9, 0.99, BULK[1]])
    near, far = (top + times * (top - bottom) for times in (NEAR, FAR))
    # From 1 in 100 to 1 in 10,000, if the tail goes on growing as it does from 1 in 10.
    growth = (hundredth - middle) / (tenth - middle) if tenth > middle else np.inf
    expected = np.clip(np.nan_to_num(middle + growth**2 * (hundredth - middle or 1)), near, far)
    if bottom < 0 or any(case.count >= REPEATED and case.strength > near for case in cases[:1]):
        expected = near  # only amounts have such tails, and none ends in a plateau
    for case in cases:
        if top > bottom and case.strength > expected:
            often = f", {case.count:,} times" * (case.count > 1)
            text = f"a spike of {case.value:g}{often}; 99% lie from {low:.4g} to {high:.4g}"
            yield text, case


def _piles_at_zero(plain: np.ndarray) -> bool:
    """Whether a variable is skewed like a concentration, unlike a temperature that rarely freezes."""
    low, middle, high = np.quantile(plain, [0.02, 0.5, 0.98]) if plain.size else (0, 0, 0)
    return bool(high - middle >= 1.5 * (middle - low))
