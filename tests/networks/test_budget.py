"""What a budget buys, and what the data decide."""

import numpy as np
import pytest
import yaml

import wlstme
from wlstme.networks.base.budget import Size, bought

ALL = {"width", "batch", "steps", "members"}
USUAL = Size(width=64, batch=4_096, steps=5_000, decoded=0)


@pytest.mark.parametrize("amount", [5e4, 2e6])
def test_more_budget_buys_more_and_is_never_overspent(amount):
    budgets = 60 * np.geomspace(0.1, 600, 30)
    costs = [bought(USUAL, seconds, amount, ALL).seconds for seconds in budgets]
    assert (np.array(costs) <= budgets).all() and (np.diff(costs) >= 0).all()
    assert (costs[-1] > 50 * USUAL.seconds) == (amount > 1e6)


def test_width_is_bought_last():
    sizes = [bought(USUAL, seconds, 2e6, ALL) for seconds in np.geomspace(100, 1e5, 30)]
    assert {size.members for size in sizes if size.width > USUAL.width} == {8}


def test_what_the_user_set_stays():
    size = bought(USUAL, 6_000, 2e6, {"members"})
    assert (size.width, size.batch, size.steps) == (64, 4_096, 5_000) and size.members == 8


def test_a_budget_sets_the_steps(network, untrained):
    blank = {"model.steps": None, "model.members": None}
    small, large = (untrained(network, blank | {"model.budget": b})[2] for b in (0.02, 0.5))
    assert small.settings.steps < large.settings.steps and small.members < large.members


def test_a_batch_is_bounded_at_any_horizon(network, untrained):
    long = network.reindex(time=network.time.values[0] + np.arange(9_000).astype("m8[h]"))
    chosen = untrained(long.fillna(3), {"data.horizon": 720})[2].settings
    assert chosen.streams * chosen.patch * chosen.length * 720 < 300_000


@pytest.mark.parametrize(("asked", "loss"), [({}, "mse"), ({"model.loss": "mae"}, "mae")])
def test_rain_keeps_its_total_unless_a_loss_is_named(network, untrained, asked, loss):
    assert (network["RAIN"] == 0).mean() > 0.5
    model = untrained(network, {"data.targets": "RAIN", "data.past": []} | asked)[2]
    assert model.loss == loss and untrained(network)[2].loss == "mae"


def test_stations_of_different_sizes_take_a_logarithm_but_offsets_do_not(network, untrained):
    swings, sizes = (1 + network["TEMP"] / 100).drop_attrs(), np.geomspace(10, 1_000, 8)
    network["load"], network["head"] = swings * sizes, swings + sizes
    found = untrained(network, {"data.targets": ["load", "head"]})[2].schema.scales
    assert found["load"].skewed and not found["head"].skewed


def test_a_pilot_finds_that_last_week_repeats(network, configure, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("wlstme.runs.pilots.LEAST_STEPS", 1)
    monkeypatch.setattr("wlstme.runs.pilots.PILOT_SHARE", 0.3)
    week = np.random.default_rng(0).normal(50, 5, (168, 8))
    dataset = network.reindex(time=network.time.values[0] + np.arange(2_016).astype("m8[h]"))
    dataset["PM2.5"][:] = np.tile(week, (12, 1))
    model = {"steps": None, "budget": 0.03, "hidden": 8, "level": True, "logarithm": False}
    model["weight_decay"] = 0.05
    config = configure(dataset, {"model": model, "data.past": [], "data.future": []})
    run = wlstme.train(config, tmp_path / "run", test=False)
    chosen = yaml.safe_load((run / "config.yaml").read_text())["model"]
    assert chosen["long_history"] and chosen["piloted"] == 0.6 and not chosen["logarithm"]
    assert capsys.readouterr().err.count("Pilot with") == 1
    wlstme.train(config, run, test=False)
    assert "Pilot" not in capsys.readouterr().err


def test_only_a_short_record_is_held_back(network, untrained):
    times = network.time.values[0] + np.arange(12_000).astype("m8[h]")
    long = network.isel(time=np.arange(12_000) % 600).assign_coords(time=times)
    decayed = untrained(long, {"model.weight_decay": 0.5})[2].settings
    short, long = (untrained(one)[2].settings for one in (network, long))
    assert decayed.muon and decayed.rate == long.rate
    assert short.weight_decay > long.weight_decay == 0.05 and short.dropout > long.dropout
    assert short.rate < long.rate and long.muon and not short.muon


@pytest.mark.parametrize(
    ("unit", "steps", "history", "modulated", "periodic"),
    [
        ("D", 9_000, True, True, False),
        ("D", 600, True, False, False),
        ("h", 12_000, True, False, False),
        ("D", 9_000, False, True, True),
        ("D", 600, False, True, False),
    ],
)
def test_layers_follow_the_record(network, untrained, unit, steps, history, modulated, periodic):
    times = network.time.values[0] + np.arange(steps).astype(f"m8[{unit}]")
    record = network.isel(time=np.arange(steps) % 600).assign_coords(time=times)
    asked = {"data.target_history": history, "data.horizon": 1, "data.split.validation": 0.9}
    member = untrained(record, asked | {"data.split.test": 0.95})[2].forecaster.members[0]
    assert (bool(member.modulation), bool(member.periodic)) == (modulated, periodic)


def test_a_short_record_starts_from_a_regression_on_the_weather(network, untrained):
    network["tmin"] = (0.8 * network["TEMP"] - 3).drop_attrs()

    def error(overrides):
        data, periods, model = untrained(network, {"data.targets": "tmin"} | overrides)
        fresh = type(model)(model.settings, data.schema)
        tile, span = data.tiles[0], data.issue_ranges(periods.validation)[0]
        observed = data.targets(tile.stations, *span).transpose(1, 3, 0, 2)
        return np.nanmean(np.abs(fresh.predict(data, tile, *span).point - observed))

    assert error({}) < 0.6 * error({"model.regression": False})


def test_a_regression_needs_the_targets_history(network, untrained):
    asked = {"data.target_history": False, "data.horizon": 0, "model.regression": True}
    data, periods, model = untrained(network, asked)
    start = data.issue_ranges(periods.validation)[0][0]
    assert model.predict(data, data.tiles[0], start, start + 2).point.shape == (2, 1, 8, 1)
