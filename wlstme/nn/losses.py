"""Losses as sums over observed targets, so that ranks and blocks can be pooled."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from datamodules.common.errors import UserError
from wlstme.nn.forecaster import InverseScaler, Scaled

QUANTILE_WEIGHT = 0.5
NSE_FLOOR = 0.1
"""Added to a station's standard deviation, in units of the network's, so that a nearly constant
station cannot dominate."""


class Objective(nn.Module):
    """The point forecast's error in units of the target's spread, plus the quantiles' pinball loss."""

    scales: Tensor
    levels: Tensor
    means: Tensor
    slopes: Tensor

    def __init__(
        self,
        loss: str | nn.Module,
        stds: Tensor,
        station_stds: Tensor,
        quantiles: Sequence[float],
        peaks: float,
        station_means: Tensor,
    ) -> None:
        """`loss` is `mae`, `mse`, `nse`, or a module that gives the loss of each forecast and target.
        `stds` is on (target,), and the stations' statistics on (station, target) with NaN if unknown.
        An error counts `peaks` more for each standard deviation that its target is above the mean."""
        super().__init__()
        self.loss, self.peaks = loss, peaks
        slopes = torch.where(station_stds > 0, peaks / station_stds, 0.0)
        for name, values in {"means": station_means.nan_to_num(), "slopes": slopes}.items():
            self.register_buffer(name, values[:, None, :, None], persistent=False)
        stds = torch.where(stds > 0, stds, 1.0).expand_as(station_stds)
        if loss == "nse":
            stds = torch.where(station_stds.isnan(), stds, station_stds + NSE_FLOOR * stds)
        self.register_buffer("scales", 1 / stds[:, None, :, None], persistent=False)
        self.register_buffer("levels", torch.tensor(quantiles)[:, None, None], persistent=False)

    def errors(self, point: Tensor, targets: Tensor, weights: Tensor, stations: Tensor) -> Tensor:
        """The summed loss of point forecasts on (..., batch, issue, target, lead), in units."""
        scales = weights * self.scales[stations]
        if self.peaks:
            weights = weights * (
                1 + (targets - self.means[stations]).relu() * self.slopes[stations]
            )
        if isinstance(self.loss, str):
            errors = (point - targets) * scales
            errors = errors.abs() if self.loss == "mae" else errors.square()
            return (errors * weights if self.peaks else errors).sum()
        # Gaps get a harmless pair of values, as a ratio or a logarithm of zeros would give NaN.
        pair = (
            torch.where(weights > 0, x * scales, 1.0) for x in (point, targets.expand_as(point))
        )
        losses = self.loss(*pair)
        if losses.shape != point.shape:
            raise UserError(
                f"model.loss: {type(self.loss).__name__} must return a loss for each forecast, not "
                "their mean or sum, so that gaps can be left out."
            )
        return (losses * weights).sum()

    def forward(
        self,
        scaled: Scaled,
        units: InverseScaler,
        targets: Tensor,
        weights: Tensor,
        stations: Tensor,
        spread_at: Tensor,
    ) -> Tensor:
        """The summed loss, as a mean over members. `weights` is 1 where a target counts, else 0.

        Quantiles are the dearest outputs, so only the issue times `spread_at` train them.
        """
        total = self.errors(units(scaled.point, scaled.level), targets, weights, stations)
        if len(self.levels):
            observed, level, counted = (
                values.index_select(1, spread_at)[:, :, None]
                for values in (targets, scaled.level, weights)
            )
            over = scaled.quantiles - units.scaled(observed, level)
            share = QUANTILE_WEIGHT / len(self.levels) * targets.shape[1] / over.shape[2]
            slopes = over.detach().sign().add_(1 - 2 * self.levels).mul_(counted * (share / 2))
            total = total + (over * slopes).sum()
        total = total / len(scaled.point)
        return total if scaled.auxiliary is None else total + scaled.auxiliary * weights.sum()


def masked(targets: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    """Targets (stream, station, issue, target, lead) without NaN, and their weights, by batch."""
    known = targets.nan_to_num()
    weights = (known == targets).float() * scored[..., None, None].float()
    return (known * weights).flatten(0, 1), weights.flatten(0, 1)
