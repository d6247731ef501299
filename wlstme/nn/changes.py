"""Changes as inputs.

An hour's change in pressure or humidity tells more than its value, but is a small fraction of its
spread. A network finds such differences slowly, so it is given them enlarged.
"""

from torch import Tensor

SPAN, ANOMALY = 4, 2
"""The gains of a change over up to a horizon, and of one from a trailing mean."""


def step_gain(per_day: int) -> float:
    """The gain of a change over one time step, which is smaller the shorter the step."""
    return 3 * per_day ** (1 / 3)


def enlarged(change: Tensor, gain: float) -> Tensor:
    """Small changes times the gain. Large ones, as of wind or rain, level off at 2."""
    return (change * gain).sigmoid() * 4 - 2
