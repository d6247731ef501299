"""What training costs, and what a budget buys.

Costs are nominal: they are constants, not measurements made at run time, so that a config resolves
alike on every machine and a seed gives the same weights.
"""

import math
from dataclasses import dataclass, replace

from datamodules.schema import Schema

STEP_SECONDS, FORECAST_SECONDS, LEAD_SECONDS = 5e-3, 8e-6, 0.6e-6
"""On one core: for a member's step, for a forecast at `WIDTH`, and for each lead that is decoded."""
WIDTH, WIDTH_COST = 64, 0.9
"""A forecast's cost grows with this power of the width."""
GPU_CORES = 12
"""A GPU's default budget, in those of a CPU. It takes about as long."""
MINUTES, USUAL_EVIDENCE, GROWTH = 2.0, 100_000, 0.75
"""The default budget is 2 minutes for a dozen stations' hours over three years, and grows with
this power of the evidence."""
LEAST_MINUTES, MOST_MINUTES = 1.0, 12
STEPS_PER_ROOT, LEAST_STEPS = 5.5, 300
"""The steps after which a member has learned what the evidence holds."""
UNAIDED = 3
"""Without the targets' history there is this many times as much to learn."""
MOST_EPOCHS = 10
"""Large data are overfitted after so many passes."""
LARGE = 300_000
"""From this much evidence on, wider networks and larger batches gain. Less is overfitted."""
WIDEST, LARGEST_BATCH, MOST_MEMBERS = 256, 8_192, 8
ROUNDING, MOST_STRETCH, LARGE_STRETCH = 0.4, 1.1, 2
"""Steps give way to one more member that nearly fits. Small data get few more than enough."""
LEAST_DECAY = 0.05
"""The weight decay for a record that is too large to be learned by heart."""


@dataclass(frozen=True)
class Size:
    """The parts of an ensemble that cost time."""

    width: int
    batch: int
    steps: int
    decoded: int
    """The leads that a decoder walks through."""
    members: int = 1

    @property
    def seconds(self) -> float:
        """What it costs to train."""
        forecast = (
            FORECAST_SECONDS * (self.width / WIDTH) ** WIDTH_COST + LEAD_SECONDS * self.decoded
        )
        return self.members * self.steps * (STEP_SECONDS + self.batch * forecast)


def evidence(schema: Schema, issue_times: int) -> float:
    """The training forecasts, less for what the hours of a day repeat of each other."""
    return issue_times * len(schema.stations.ids) / min(max(schema.clock.per_day / 8, 1), 3)


def default_minutes(schema: Schema, amount: float, decoded: int, gpus: int) -> float:
    """The budget for this amount of evidence."""
    minutes = MINUTES * (amount / USUAL_EVIDENCE) ** GROWTH * (1.25 if decoded else 1)
    if schema.target_history:
        minutes = min(minutes, MOST_MINUTES)
    else:
        minutes = min(UNAIDED * minutes, 2 * MOST_MINUTES)
    minutes *= GPU_CORES * gpus or 1
    return round(max(minutes, LEAST_MINUTES), 1)


def enough_steps(amount: float, epoch: float) -> int:
    """After these, more members gain more than more steps. `epoch` steps see all data once."""
    most = MOST_EPOCHS * epoch if amount >= LARGE else math.inf
    return max(int(min(STEPS_PER_ROOT * math.sqrt(amount), most)), LEAST_STEPS)


def bought(size: Size, seconds: float, amount: float, free: set[str]) -> Size:
    """The size that `seconds` buy, from one that suits the evidence. Only `free` parts change.

    Doublings go to whatever gains most next, and members and steps take up what is left.
    """
    large = amount >= LARGE
    order = ["members", "batch", "members", "batch", "members", "batch", "width"]
    limits = {"width": WIDEST, "batch": LARGEST_BATCH, "members": MOST_MEMBERS}
    for part in order if large else []:
        doubled = replace(size, **{part: 2 * getattr(size, part)})
        if part in free and getattr(doubled, part) <= limits[part]:
            if doubled.seconds > seconds:
                break
            size = doubled
    if "members" in free:
        affordable = size.members * seconds / size.seconds + ROUNDING * ("steps" in free)
        size = replace(size, members=min(max(int(affordable), 1), MOST_MEMBERS))
    if "steps" in free:
        stretch = min(seconds / size.seconds, LARGE_STRETCH if large else MOST_STRETCH)
        size = replace(size, steps=max(int(size.steps * stretch), 1))
    return size
