"""Ranges that follow recent errors."""

import json
import shutil

import numpy as np
import pytest

import wlstme
from wlstme.evaluation.results import Results

TEST, CHANGE, LATER = "2021-05-01", "2021-07-01", "2021-07-20"


@pytest.fixture(scope="module")
def config(store):
    split = {"validation": "2021-01-01", "test": TEST}
    return {
        "data": {"store": str(store), "targets": ["x"], "horizon": 3, "split": split},
        "model": {"neighbours": 0, "hidden": 8, "members": 1, "steps": 60, "checks": 2},
        "trainer": {"precision": "32-true"},
    }


@pytest.fixture(scope="module")
def run(config, tmp_path_factory):
    return wlstme.train(config, tmp_path_factory.mktemp("adapting") / "run")


def noisier(dataset, noise):
    draws = np.random.default_rng(1).normal(size=dataset["x"].shape) * noise
    return dataset.assign(
        x=dataset["x"] + draws * (dataset["time"].values >= np.datetime64(CHANGE))[:, None]
    )


def width(quantiles):
    return quantiles.sel(quantile=0.95, drop=True) - quantiles.sel(quantile=0.05, drop=True)


def scales(run, dataset):
    """On (time, lead, station): the ranges' widths over those that do not adapt."""
    adapted, fixed = (
        wlstme.evaluate(run, dataset, {"evaluation.adapt": adapt}).predictions()["x_quantiles"]
        for adapt in (True, False)
    )
    return width(adapted) / width(fixed)


@pytest.mark.parametrize("silent", [0, 4])
def test_ranges_hold_again_after_errors_have_grown(run, network, silent):
    dataset, later = noisier(network(), 2.5), {"data.split.test": LATER}
    dataset["x"][:, 6 - silent :] = np.nan
    adapted, fixed = (
        wlstme.evaluate(run, dataset, later | {"evaluation.adapt": adapt}).metrics["x"]
        for adapt in (True, False)
    )
    assert fixed["coverage_90"] < 0.75 and 0.85 < adapted["coverage_90"] < 0.92
    assert adapted["mae"] == fixed["mae"] and adapted["crps"] < fixed["crps"]


def test_errors_on_learned_times_do_not_count(run, network):
    found = scales(run, network()).isel(lead=0, station=0)
    assert found[0] == pytest.approx(1, abs=1e-4) and found.std() > 0.01


def test_one_faulty_sensor_hardly_widens_the_others(run, network):
    faulty = noisier(network(), np.array([30, 0, 0, 0, 0, 0]))
    faulty["x"][::2, 0] = network()["x"][::2, 0]
    assert scales(run, faulty).sel(time=slice(LATER, None)).mean() < 1.2


def test_a_bundle_that_knows_nothing_later_issues_the_scored_ranges(run, network, tmp_path):
    dataset, bundle = noisier(network(), 2.5), wlstme.export(run, tmp_path / "bundle")
    scored = wlstme.evaluate(run, dataset).predictions()["x_quantiles"]
    history = json.loads((bundle / "bundle.json").read_text())["history"]
    for at in (f"{TEST}T18:00", "2021-07-05T06:00", "2021-10-01T12:00"):
        known = dataset.sel(time=slice(None, at)).isel(time=slice(-history, None))
        issued = wlstme.forecast(bundle, known, at=at)["x_quantiles"]
        expected = scored.sel(time=at, station=issued["station"])
        np.testing.assert_allclose(issued, expected, atol=2e-3)


def test_a_run_from_before_the_setting_keeps_its_ranges(run, config, tmp_path):
    old = shutil.copytree(run, tmp_path / "old")
    record = json.loads((old / "run.json").read_text())
    assert record["resolved"]["evaluation"].pop("adapt") is True
    (old / "run.json").write_text(json.dumps(record))
    fixed = wlstme.evaluate(run, None, {"evaluation.adapt": False}).metrics
    assert fixed != Results(run / "test").metrics
    assert wlstme.evaluate(old).metrics == fixed
    assert Results(wlstme.train(config, old) / "test").metrics == fixed
