"""Pollution carried across a network by a wind that keeps changing.

Patches of dirty and clean air are a sum of plane waves whose strengths drift slowly. The wind
moves the whole pattern, so what is upwind of a station now reaches it next.
"""

import numpy as np
import xarray as xr
from scipy.signal import lfilter

SPACING_KM = 12.0
WAVES = 48
MISSING = 0.02
KM_PER_DEGREE = 111.2
CENTRE = (40.0, 9.05)
"""The middle of Sardinia, which has room for the demo's 40 stations."""
UNITS = {"PM2.5": "µg/m³", "TEMP": "degC", "RAIN": "mm", "wind_u": "m/s", "wind_v": "m/s"}


class Plume:
    """An hourly network of any size and length, computed one block of time at a time."""

    def __init__(self, stations: int, steps: int, seed: int) -> None:
        self.seed, random = seed, np.random.default_rng(seed)
        self.places = random.uniform(-0.5, 0.5, (stations, 2)) * SPACING_KM * np.sqrt(stations)
        self.emission = random.normal(0, 0.15, stations)
        self.wind = 2.5 * _drift(random, (steps, 2), hours=20)
        self.travelled = 3.6 * np.cumsum(self.wind, axis=0)
        angle, length = random.uniform(0, 2 * np.pi, WAVES), np.geomspace(60, 600, WAVES)
        self.wavenumbers = 2 * np.pi / length * np.array([np.cos(angle), np.sin(angle)])
        self.strengths = _drift(random, (steps, 2, WAVES), hours=72).astype(np.float32)
        self.rain = np.maximum(_drift(random, (steps,), hours=8) - 1.2, 0) * 3
        self.washout = lfilter([0.12], [1, -0.85], self.rain)
        self.warmth = 3 * _drift(random, (steps,), hours=100)

    def stations(self) -> xr.Dataset:
        """Ids and coordinates."""
        lat = CENTRE[0] + self.places[:, 1] / KM_PER_DEGREE
        lon = CENTRE[1] + self.places[:, 0] / (KM_PER_DEGREE * np.cos(np.radians(lat)))
        ids = np.array([f"S{number:05d}" for number in range(len(lat))], dtype=object)
        return xr.Dataset(coords={"station": ids, "lat": ("station", lat), "lon": ("station", lon)})

    def block(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """Each variable on (time, station)."""
        random, now = np.random.default_rng([self.seed, start]), np.s_[start:stop]
        shape, hours = (stop - start, len(self.places)), np.arange(start, stop)[:, None]
        strengths = self.strengths[now, 0] + 1j * self.strengths[now, 1]
        moved = strengths * np.exp(-1j * self.travelled[now] @ self.wavenumbers)
        pattern = (moved @ np.exp(1j * self.places @ self.wavenumbers).T).real / np.sqrt(WAVES)
        day = np.sin(2 * np.pi * (hours - 9) / 24)
        logarithm = 0.6 * pattern + self.emission - 0.15 * day - self.washout[now, None]
        pollution = 30 * np.exp(logarithm + random.normal(0, 0.04, shape))
        pollution[random.random(shape) < MISSING] = np.nan
        season = -9 * np.cos(2 * np.pi * hours / 8766)
        variables = {
            "PM2.5": pollution,
            "TEMP": 14 + season + 4 * day + self.warmth[now, None] + random.normal(0, 0.4, shape),
            "RAIN": np.broadcast_to(self.rain[now, None], shape),
            "wind_u": self.wind[now, :1] + random.normal(0, 0.3, shape),
            "wind_v": self.wind[now, 1:] + random.normal(0, 0.3, shape),
        }
        return {name: values.astype(np.float32) for name, values in variables.items()}


def plume(stations: int = 40, steps: int = 4_000, seed: int = 0) -> xr.Dataset:
    """The simulation as a lazy dataset; each block is computed as it is written."""
    import dask
    import dask.array as da

    world = Plume(stations, steps, seed)
    length, make = int(np.clip(2_000_000 // stations, 24, 2_048)), dask.delayed(world.block)
    spans = [(start, min(start + length, steps)) for start in range(0, steps, length)]
    blocks = [(make(start, stop), (stop - start, stations)) for start, stop in spans]
    times = np.datetime64("2020-01-01T00", "s") + np.arange(steps) * np.timedelta64(1, "h")
    dataset = world.stations().assign_coords(time=times)
    for name, units in UNITS.items():
        parts = [da.from_delayed(block[name], shape, np.float32) for block, shape in blocks]
        dataset[name] = (("time", "station"), da.concatenate(parts), {"units": units})
    return dataset


def _drift(random: np.random.Generator, shape: tuple[int, ...], hours: float) -> np.ndarray:
    """Red noise of unit variance along the first axis."""
    keep = np.exp(-1 / hours)
    shocks = random.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - keep**2)
    return lfilter([1], [1, -keep], shocks, axis=0)
