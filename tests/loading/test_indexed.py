from types import SimpleNamespace

import numpy as np
import pytest
import torch

from datamodules.loading import indexed, streams
from datamodules.loading.datamodule import StationDataModule, joined
from datamodules.loading.passes import Passes
from datamodules.loading.streams import StreamPlan, Streams

HOUR = np.timedelta64(1, "h")
CPU = torch.device("cpu")
PLAN = StreamPlan(
    seed=1, streams=5, patch=3, length=4, episode=17, turns=2, hide=0.2, outage=0.4, noise=3
)


def with_weather_runs(network):
    starts, leads = np.arange(0, 580, 6), np.arange(12)
    values = network["TEMP"].transpose("time", "station").values[starts[:, None] + leads]
    network = network.assign_coords(issued=network["time"].values[starts], lead=leads * HOUR)
    return network.assign(TEMP=(("issued", "lead", "station"), values + 0.1 * leads[:, None]))


def with_gaps(network):
    return network.drop_isel(time=range(100, 330))


@pytest.mark.parametrize(
    ("change", "overrides"),
    [
        (None, {"model.tile": 3, "model.neighbours": 3, "data.hold_out": 0.25}),
        (None, {"data.targets": ["PM2.5", "RAIN"], "data.past": [], "data.future": []}),
        (None, {"data.horizon": 0, "data.past": [], "data.target_history": False}),
        (with_weather_runs, {}),
        (with_gaps, {}),
    ],
)
def test_an_index_gives_the_batch_that_the_host_would_cut(
    untrained, network, monkeypatch, change, overrides
):
    monkeypatch.setattr(indexed, "BLOCK_VALUES", 8 * 70 * 20)
    data, periods, _ = untrained(change(network) if change else network, overrides)
    spans = data.issue_ranges(periods.training) + data.issue_ranges(periods.validation)
    expected = second_of_two_ranks(Streams(data, spans, PLAN))
    whole = indexed.IndexedStreams(data, spans, PLAN)
    size = sum(part.nbytes for part in joined(whole.blocks(), CPU).values())
    assert whole.held_bytes() == pytest.approx(size, rel=0.3)
    found = [second_of_two_ranks(whole)]
    for values in (streams.HELD_VALUES, 20_000):  # whole episodes, and short stretches
        monkeypatch.setattr(streams, "HELD_VALUES", values)
        slotted = indexed.SlottedStreams(data, spans, PLAN, PLAN.share(1, 2))
        found += [second_of_two_ranks(slotted), second_of_two_ranks(Streams(data, spans, PLAN))]
    assert slotted.stretch(3) < slotted.episode
    for batches in found:
        torch.testing.assert_close(batches, expected, rtol=0, atol=0, equal_nan=True)


def second_of_two_ranks(kind):
    datamodule = StationDataModule(kind, lambda: 80, Passes(1))
    strategy = SimpleNamespace(root_device=CPU)
    datamodule.trainer = SimpleNamespace(global_rank=1, world_size=2, strategy=strategy)
    datamodule.load_state_dict({"position": 3})
    return [datamodule.gather(batch) for batch in datamodule.train_dataloader()]


def test_an_outage_withholds_any_one_input_for_an_episode(untrained, network):
    data, periods, _ = untrained(network)
    batches = second_of_two_ranks(Streams(data, data.issue_ranges(periods.training), PLAN))
    outage, carry = (torch.stack([b[key] for b in batches]) for key in ("outage", "carry"))
    assert (outage[2:] == outage[:-2])[carry[2:]].all()
    assert outage.min() == -1 and outage.max() < len(data.schema.inputs)
    assert 0.2 < (outage >= 0).float().mean() < 0.6 and len(outage.unique()) > 3
    covered = torch.stack([b["covered"] for b in batches])
    assert 0.3 < (covered < data.schema.horizon).float().mean() < 0.5
    assert (covered[2:] != covered[:-2])[carry[2:]].any() and covered.min() == 0
