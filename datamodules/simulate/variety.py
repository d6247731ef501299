"""Small networks of every kind, drawn at random, which give pretraining what real stores lack.

Each has a target of one `KINDS`, the weather that drives it, and a forecast of the target. All are
made of cycles, noise that travels across the network, and lasting shifts, and are then observed
with errors and gaps.
"""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from datamodules import geometry
from datamodules.store.clock import DAY

MINUTES = {5: 8, 10: 3, 15: 5, 30: 5, 60: 44, 180: 2, 1_440: 24, 10_080: 7, 43_830: 2}
"""The time steps, and the percent of networks that have each."""
VALUES = 30_000
"""About the stations times steps of a network."""
YEAR = 365.25


class World:
    """The times and places of a network, and the ingredients of its series on (station, time)."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        minutes = random.choice(list(MINUTES), p=np.array(list(MINUTES.values())) / 100)
        self.step, self.per_day = 60 * int(minutes), DAY / (60 * minutes)
        days = self.between(40, 130) if self.per_day > 1 else self.between(4, 25) * YEAR
        length = int(np.clip(days * self.per_day, 150, 5_000 if self.per_day > 1 else 3_000))
        self.shape = (int(np.clip(VALUES // length, 5, 40)), length)
        self.places = random.random((self.shape[0], 2))
        self.days = random.integers(10_000) + np.arange(length) / self.per_day
        self.date = self.days.astype(int) - int(self.days[0])
        weekday = self.days.astype(int) % 7 if self.per_day >= 1 else 0 * self.date
        holidays = random.random(self.date[-1] + 1)[self.date] < 0.025 * (self.per_day >= 1)
        self.weekday = np.where(holidays, 6, weekday)
        self.off = (self.weekday if self.chance(0.5) else weekday) >= 5
        heading = self.places @ random.normal(size=2) * self.between(0.3, 8) * self.chance(0.6)
        self.delays = np.rint(heading - heading.min()).astype(int)

    def between(self, low: float, high: float) -> float:
        """Evenly on a logarithmic scale."""
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def chance(self, share: float) -> bool:
        return bool(self.random.random() < share)

    def each(self, spread: float) -> np.ndarray:
        """A factor for each station."""
        return np.exp(spread * self.random.normal(size=(self.shape[0], 1)))

    def related(self, length: int) -> np.ndarray:
        """Normal numbers on (station, length), which are alike at stations that lie close."""
        apart = np.linalg.norm(self.places[:, None] - self.places, axis=2)
        mixing = np.exp(-apart / self.between(0.03, 3)) + np.eye(len(apart)) * self.between(0.01, 1)
        mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
        return mixing @ self.random.normal(size=(len(apart), length))

    def noise(self, steps: float) -> np.ndarray:
        """Red noise of unit variance that lasts about so long, and may be smooth and travel."""
        lead_in, length = 200, self.shape[1]
        values = faded(self.related(length + lead_in + self.delays.max()), steps)
        values = faded(values, steps * self.between(0.03, 1)) if self.chance(0.5) else values
        values = values[
            np.arange(len(values))[:, None], self.delays[:, None] + np.arange(length) + lead_in
        ]
        return values / values.std()

    def lasting(self, shortest: float, longest: float) -> np.ndarray:
        """Noise that lasts between so many days."""
        return self.noise(max(self.between(shortest, longest) * self.per_day, 0.3))

    def cycle(self, turns: np.ndarray, unlike: float) -> np.ndarray:
        """A shape of peaks for each turn, which differs by `unlike` between stations."""
        random, grid = self.random, np.arange(288) / 288
        shape = np.zeros((self.shape[0], len(grid)))
        for _ in range(random.integers(1, 6)):
            centre = random.random() + 0.05 * unlike * self.related(1)
            wave = np.cos(2 * np.pi * (grid - centre)) - 1
            shape += self.between(0.3, 1) * self.each(unlike) * np.exp(self.between(0.7, 50) * wave)
        shape = (shape - shape.mean(1, keepdims=True)) / shape.std() * random.choice([1, 1, -1])
        place = (np.broadcast_to(turns, self.shape) % 1 * len(grid)).astype(int) % len(grid)
        return np.take_along_axis(shape, place, 1)

    def yearly(self) -> np.ndarray:
        slip = self.between(0.002, 0.06) * self.lasting(100, 400)
        return self.cycle(self.days / YEAR + slip, self.between(0.05, 0.6))

    def routine(self) -> np.ndarray:
        """What people do by the hour and the weekday."""
        unlike, random = self.between(0.05, 1), self.random
        lower = np.r_[np.zeros(5), random.uniform(0.3, 1), 1] * random.normal(-0.5, 0.7)
        week = (lower + random.normal(0, self.between(0.01, 0.2), 7))[self.weekday] * self.each(
            unlike
        )
        if self.per_day <= 1:
            return week
        turns = self.days + self.between(0.0005, 0.02) * self.lasting(0.3, 60)
        day, change = self.cycle(turns, unlike), self.between(0.1, 1) * self.chance(0.8)
        weekend = np.sqrt(1 - change**2) * random.uniform(0.3, 1) * day
        weekend += change * 0.7 * self.cycle(turns, unlike)
        day = np.where(self.weekday >= 5, weekend, day) if self.chance(0.85) else day
        return day + faded(week, self.per_day / 12)

    def shifts(self) -> np.ndarray:
        """Steps and changes of trend."""
        steps = self.related(self.shape[1]) * (
            self.random.random(self.shape[1]) < self.between(1e-4, 4e-3)
        )
        drift = self.noise(self.shape[1] * self.between(0.1, 1))
        return np.cumsum(steps, 1) * self.chance(0.3) + drift * self.between(0.05, 1)

    def weather(self) -> np.ndarray:
        """Like temperature."""
        day = self.cycle(self.days, 0.1) * np.exp(0.3 * self.lasting(0.5, 3)) * (self.per_day > 1)
        day = faded(day, self.per_day / 12) * self.between(0.3, 2)
        return (
            day + self.lasting(0.7, 6) + self.between(0.5, 2) * np.sin(2 * np.pi * self.days / YEAR)
        )

    def counted(self, rates: np.ndarray) -> np.ndarray:
        burst = self.between(2, 300)
        return self.random.poisson(
            (rates * self.random.gamma(burst, 1 / burst, self.shape)).clip(0, 1e7)
        )

    def observed(self, values: np.ndarray, sparse: float) -> np.ndarray:
        """With gaps and wild values, and perhaps only at every few steps."""
        values, random = values.astype(np.float32), self.random
        if self.chance(0.15):
            values[random.random(self.shape) < 0.002] *= random.choice([0, 0.5, 2])
        if self.chance(0.4):
            values[self.noise(self.between(0.5, 100)) > random.uniform(0.7, 3)] = np.nan
        if self.chance(sparse):
            every = np.where(random.random((len(values), 1)) < 0.8, random.choice([2, 3, 3, 6]), 1)
            values[np.arange(self.shape[1]) % every > 0] = np.nan
        if self.per_day >= 24 and self.chance(0.04):  # a station that closes at night
            values[
                (self.days + random.random()) % 1 > random.uniform(0.4, 1.3, (len(values), 1))
            ] = np.nan
        return values


def faded(values: np.ndarray, steps: float) -> np.ndarray:
    """A running mean that forgets over about so many steps."""
    kept = np.exp(-1 / max(steps, 1e-3))
    return lfilter([1 - kept], [1, -kept], values)


def demand(w: World, weather: np.ndarray) -> np.ndarray:
    """Power, water or traffic: a routine, and discomfort on either side of some temperature."""
    felt = faded(weather, w.between(0.02, 0.7) * w.per_day) - w.random.normal()
    discomfort = np.log1p(np.exp(2 * felt)) + w.random.random() * np.log1p(np.exp(-2 * felt))
    level = w.routine() * np.exp(w.between(0.02, 0.3) * w.lasting(1, 60))
    level += w.between(0.03, 0.7) * discomfort + w.between(0.05, 0.5) * (w.yearly() + w.shifts())
    level += w.between(0.03, 0.6) * w.lasting(0.2, 5) + w.between(0.01, 0.3) * w.noise(
        w.between(0.3, 5)
    )
    return np.exp(w.between(0.05, 0.5) * level)


def counts(w: World, weather: np.ndarray) -> np.ndarray:
    """Passengers, calls or cases, from nearly always none to thousands."""
    routine = w.routine()
    level = w.between(0.3, 1.5) * routine + w.between(0.02, 0.4) * (w.lasting(0.1, 20) + w.shifts())
    level += w.between(0.01, 0.3) * weather + w.between(0.03, 0.5) * w.yearly()
    shut = (
        routine
        < np.quantile(routine, w.random.uniform(0.05, 0.4)) * w.chance(0.5) - (w.per_day <= 1) * 9
    )
    return w.counted(w.between(0.1, 300) * w.each(w.between(0.3, 2)) * np.exp(level) * ~shut)


def congestion(w: World, weather: np.ndarray) -> np.ndarray:
    """A speed or a share, which stays at a ceiling until a load passes the capacity."""
    load = w.routine() * w.between(0.3, 1.5) + w.between(0.3, 1) * w.noise(w.between(3, 40))
    load += w.between(0.02, 0.2) * weather + w.between(0.05, 0.4) * w.noise(w.between(0.5, 4))
    excess = (load / load.std() - w.random.uniform(0.3, 1.5) * w.each(0.5)) * w.between(1.5, 8)
    jam = w.random.uniform(0.4, 0.9) / (1 + np.exp(-excess.clip(-30, 30)))
    values = 1 - jam + w.between(0.005, 0.06) * w.noise(w.between(0.3, 2)) * (1 + jam)
    return (values if w.chance(0.75) else 1.1 - values).clip(0)


def runoff(w: World, rain: np.ndarray) -> np.ndarray:
    """A river or a well: a quick and a slow store, which rain fills more when the ground is wet."""
    wet = faded(rain, w.between(10, 200)) / rain.mean()
    inflow = rain * wet ** w.random.random() * np.exp(w.between(0.1, 0.8) * w.yearly())
    quick = faded(faded(inflow, w.between(0.3, 10)), w.between(0.5, 40)) * w.each(0.5)
    flow = quick * w.between(0.02, 3) + faded(inflow, w.between(30, 500)) + 0.02 * inflow.mean()
    flow *= np.exp(w.between(0.003, 0.1) * w.noise(w.between(1, 50)))
    return flow if w.chance(0.6) else np.log(flow)


def epidemic(w: World, weather: np.ndarray) -> np.ndarray:
    """Waves that come about once a year, at a time and to a height that vary."""
    level = w.between(0.3, 1.5) * w.yearly() + w.between(0.2, 1) * faded(
        w.lasting(15, 120), 7 * w.per_day
    )
    level += w.between(0.02, 0.3) * (w.routine() + weather)
    return w.counted(w.between(2, 2_000) * w.each(1) * np.exp(level.clip(-8, 6)))


def sunshine(w: World, weather: np.ndarray) -> np.ndarray:
    """Nothing at night, and by day what the clouds let through."""
    height = 0.3 * np.sin(2 * np.pi * w.days / YEAR)
    height += np.sin(2 * np.pi * w.days) if w.per_day > 1 else 0.6
    cloud = w.between(0.5, 3) * (w.lasting(0.1, 1) + 0.3 * weather) - w.random.normal(1, 1)
    return height.clip(0) * (1 - 0.85 / (1 + np.exp(-cloud)))


def waves(w: World, weather: np.ndarray) -> np.ndarray:
    """Tides and other cycles that keep to no calendar, with noise of any memory."""
    period = 0.5175 * w.per_day if w.per_day > 4 and w.chance(0.5) else w.between(4, 200)
    turns = np.arange(w.shape[1]) / period
    values = w.cycle(turns, 0.3) + w.between(0.05, 1) * np.sin(2 * np.pi * turns * 1.035)
    values = values * w.chance(0.6) + w.between(0.1, 2) * (w.noise(w.between(1, 300)) + w.shifts())
    values += w.between(0.02, 1) * (w.noise(0.3) + weather)
    return np.exp(values / values.std() * w.between(0.1, 1)) if w.chance(0.4) else values


KINDS: dict[Callable[[World, np.ndarray], np.ndarray], int] = {
    demand: 28,
    counts: 20,
    congestion: 16,
    runoff: 10,
    epidemic: 7,
    sunshine: 5,
    waves: 14,
}


def variety(random: np.random.Generator) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
    """Values on (variable, station, time), the step in seconds, the days off, and the stations'
    unit vectors. Three of the five variables are targets of one kind."""
    w = World(random)
    kind = list(KINDS)[random.choice(len(KINDS), p=np.array(list(KINDS.values())) / 100)]
    driver = w.weather()
    if kind is runoff:
        driver = (w.noise(w.between(0.5, 10)) - random.uniform(0, 1.5)).clip(0) ** 1.5
    targets = [kind(w, driver) for _ in range(3)]
    foretold = targets[0] if w.chance(0.5) else driver
    error = w.lasting(0.1, 2) + w.between(0.1, 1) * w.cycle(w.days, 1)
    forecast = foretold + foretold.std(1, keepdims=True) * w.between(0.05, 0.8) * error
    series = [w.observed(values, 0.06) for values in (*targets, driver)] + [
        w.observed(forecast, 0.4)
    ]
    lat, lon = (w.places * w.between(0.05, 15)).T
    return np.array(series), w.step, w.off, geometry.unit_vectors(lat, lon)
