"""Withholding an input in training, as a stopped feed or a late weather run does in service."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from datamodules.features.windows import Layout


class Outage(nn.Module):
    """`batch["outage"]` is the position of a stopped input or -1, and `batch["covered"]` the last
    lead that has `future` inputs."""

    series: Tensor
    future: Tensor
    flags: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, inputs = layout, layout.values - bool(layout.wind)
        own = torch.eye(inputs + 1, inputs, dtype=torch.bool)  # the last row is no outage
        values = torch.cat(
            [own, *[own[:, layout.wind].any(1, keepdim=True)] * bool(layout.wind)], 1
        )
        series = torch.zeros(len(own), layout.channels + layout.beyond, dtype=torch.bool)
        series[:, : layout.level.start] = torch.cat([values, values, own], dim=1)
        series[:, layout.channels - layout.averages : layout.channels] = own.repeat(
            1, layout.averages // max(inputs, 1)
        )
        flags = torch.zeros_like(series)
        if layout.history:
            targets, stop = own[:, : layout.targets], layout.level.stop + layout.targets
            flags[:, layout.level.stop : stop] = targets
            series[:, stop : stop + layout.targets * layout.lags] = targets.repeat(1, layout.lags)
        future = torch.zeros(len(own), layout.weather + layout.profiles, dtype=torch.bool)
        future[:, : layout.weather] = values[:, layout.measured : layout.measured + layout.weather]
        # Adding NaN is several times as fast as `where` on a window's short last axis.
        masks = {
            "series": torch.where(series, torch.nan, 0.0),
            "future": torch.where(future, torch.nan, 0.0),
        }
        for name, mask in (masks | {"flags": torch.where(flags, 1.0, -torch.inf)}).items():
            self.register_buffer(name, mask[:, None, None], persistent=False)

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The batch, with NaN for all that each stream's outage takes away."""
        position, series, future = batch["outage"], batch["series"], batch["future"]
        lead = torch.arange(future.shape[2], device=future.device)
        lead = lead % self.layout.stride if self.layout.stride > 1 else lead
        ended = lead > batch["covered"][:, None]
        lost = torch.where(ended[:, None, :, None], self.future.sum(0), 0.0)
        return {
            **batch,
            "series": torch.maximum(series + self.series[position], self.flags[position]),
            "future": future + (self.future[position] + lost),
        }
