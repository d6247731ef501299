import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from datamodules.common.errors import UserError
from datamodules.config import DataConfig
from wlstme.evaluation import calibration
from wlstme.evaluation.events import Event, chance
from wlstme.evaluation.settings import EvaluationSettings
from wlstme.evaluation.uncertainty import TargetCalibration, Uncertainty

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
NORMAL = stats.norm.ppf(LEVELS).astype("f4")
OPEN = (-np.inf, np.inf)


def fitted_factors(quantiles, observed, inner=OPEN):
    leads = np.arange(observed.shape[1])
    counts = np.zeros((len(leads), len(LEVELS), calibration.BINS))
    calibration.add_stretches(counts, LEVELS, quantiles[..., 2], quantiles, observed, inner, leads)
    return calibration.factors(LEVELS, counts)


def test_each_lead_and_side_gets_its_own_factor():
    noise = np.random.default_rng(0).normal(size=(4_000, 2, 10))
    observed = noise * np.where(noise > 0, 2, 1) * np.array([[0.7], [1.0]])
    found = fitted_factors(np.broadcast_to(NORMAL, (*observed.shape, 5)), observed)
    expected = np.array([[0.7, 0.7, np.nan, 1.4, 1.4], [1, 1, np.nan, 2, 2]])
    np.testing.assert_allclose(found, expected, rtol=0.04)


def test_medians_on_a_bound_and_tiny_samples_change_nothing():
    observed = np.random.default_rng(0).normal(size=(500, 1, 4))
    quantiles = np.broadcast_to(NORMAL, (*observed.shape, 5))
    assert np.isnan(fitted_factors(quantiles, observed, (0.01, np.inf))).all()
    assert np.isnan(fitted_factors(quantiles[:2], observed[:2])).all()


@pytest.mark.parametrize("levels", [LEVELS, [0.1, 0.9], [0.6, 0.8, 0.9]])
def test_wild_quantiles_come_out_ordered_and_within_bounds(levels):
    random = np.random.default_rng(0)
    raw = random.normal(3, 5, size=(50, 2, 4, len(levels))).astype("f4")
    point, before = random.uniform(0, 9, size=(50, 2, 4)).astype("f4"), raw.copy()
    factors = random.uniform(0.1, 9, size=(2, 2, len(levels))).tolist()
    uncertainty = Uncertainty(
        levels, {"x": TargetCalibration([0, 9], [Event("above", 4)], None, factors)}
    )
    quantiles, chances = uncertainty.apply("x", point, raw, None, np.array([0, 1, 0, 0], bool))
    assert (np.diff(quantiles) >= 0).all() and quantiles.min() == 0 and quantiles.max() == 9
    assert ((chances["p_above_4"] >= 0) & (chances["p_above_4"] <= 1)).all()
    assert (raw == before).all()
    if 0.5 in levels:
        assert (quantiles[..., 2] == raw[..., 2].clip(0, 9)).all()


def test_chances_follow_the_distribution_into_its_tails():
    values = np.linspace(-4, 4, 33)
    above = [chance(Event("above", v), LEVELS, NORMAL[None], [None, None])[0] for v in values]
    below = [chance(Event("below", v), LEVELS, NORMAL[None], [None, None])[0] for v in values]
    np.testing.assert_allclose(above, stats.norm.sf(values), atol=0.008)
    np.testing.assert_allclose(np.add(above, below), 1, atol=1e-6)
    assert (np.diff(above) < 0).all() and 0 < above[-1] < 0.001


def test_chances_respect_bounds_and_dry_weather():
    quantiles = np.array([[0, 0, 0, 0, 0], [0, 0, 0, 1, 4], [1, 2, 3, 4, 9]], "f4")

    def of(side, value):
        return chance(Event(side, value), LEVELS, quantiles, [0, 100]).tolist()

    assert of("above", 0)[:2] == pytest.approx([0, 0.5], abs=1e-6)
    assert of("above", 4)[:2] == pytest.approx([0, 0.05], abs=1e-6)
    assert of("below", 0) == of("above", 100) == [0, 0, 0]
    assert of("above", -1) == [1, 1, 1]


@pytest.mark.parametrize("width", [0.4, 8])
def test_calibration_makes_the_ranges_hold_at_monitored_and_held_out_stations(trained, width):
    results = trained("Fanned", f"--model.width={width}", "--data.hold_out=[b]")
    assert 0.87 < results.metrics["x"]["monitored"]["coverage_90"] < 0.93
    assert 0.46 < results.metrics["x"]["monitored"]["coverage_50"] < 0.54
    found = results.metrics["x"]
    assert found["held_out"]["width_90"] > 1.2 * found["monitored"]["width_90"]
    stored = results.predictions()
    assert stored["x_quantiles"].sel(quantile=0.5, drop=True).equals(stored["x"])


def test_a_sample_of_a_long_validation_period_calibrates_too(trained, monkeypatch):
    for name, value in {"MOST_FORECASTS": 1_800, "MOST_HIDDEN": 1_500}.items():
        monkeypatch.setattr(f"wlstme.inference.uncertainty_fit.{name}", value)
    monkeypatch.setattr("wlstme.inference.blocks.BLOCK_STATIONS", 2)
    assert 0.86 < trained("Fanned", "--model.width=0.4").metrics["x"]["coverage_90"] < 0.94


def test_calibration_can_be_left_out(trained):
    found = trained("Fanned", "--evaluation.calibrate=false").metrics["x"]
    assert found["width_90"] == pytest.approx(2 * 1.645, rel=1e-4)


def test_nothing_fitted_depends_on_the_test_period_or_held_out_stations(trained, network, tmp_path):
    dataset = network()
    dataset["x"].loc["2021-05-01":] *= 1_000
    dataset["x"].loc[:, "b"] += 50
    dataset.to_netcdf(tmp_path / "changed.nc")
    common = "--data.hold_out=[b]", "--evaluation.above=80%"
    runs = [
        trained("Fanned", *common, *more).folder.parent
        for more in ([], [f"--data.store={tmp_path / 'changed.nc'}"])
    ]
    assert len({(run / "uncertainty.json").read_text() for run in runs}) == 1
    np.testing.assert_equal(*(dict(np.load(run / "normals.npz")) for run in runs))


def test_a_classifier_is_scored_by_its_own_probability(trained):
    results = trained("Classifier", "--evaluation.above=15")
    assert results.about["targets"]["x"]["events"] == ["above_12", "above_15"]
    assert list(results.predictions().data_vars) == ["x", "x_p_above_12"]
    assert results.table("reliability")["probability"].tolist() == pytest.approx([0.2, 0.9])
    found = results.metrics["x"]
    assert found["above_15_brier"] == pytest.approx(found["above_15_brier_persistence"])


def test_json_keeps_everything_and_refuses_newer_versions():
    own = TargetCalibration([0, None], [Event("below", -0.5)], None, [[[1.5, 2.0]]] * 2)
    uncertainty = Uncertainty([0.1, 0.9], {"x": own})
    assert Uncertainty.from_json(uncertainty.to_json()) == uncertainty
    with pytest.raises(UserError, match="newer"):
        Uncertainty.from_json(uncertainty.to_json() | {"version": 99})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"above": "7 5"}, "write a number"),
        ({"above": "100%"}, "percentile"),
        ({"below": {"x": ["nan"]}}, "write a number"),
        ({"above": list(range(21))}, "at most 20"),
        ({"tolerance": -1}, "tolerance"),
        ({"above": {"PM25": 75}}, "Did you mean 'PM2.5'"),
    ],
)
def test_bad_settings_are_named(values, message):
    with pytest.raises(UserError, match=message):
        EvaluationSettings.parse(values, "evaluation").check(
            DataConfig(store="", targets=["PM2.5"])
        )


@pytest.mark.parametrize("targets", [["lead"], ["x", "x_quantiles"]])
def test_targets_whose_names_would_collide_are_refused(targets):
    with pytest.raises(UserError, match="Rename that variable"):
        EvaluationSettings().check(DataConfig(store="", targets=targets))


def test_applying_needs_neither_torch_nor_scipy():
    code = "import sys, wlstme.evaluation.uncertainty; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert {b"numpy", b"torch", b"scipy"} & set(loaded.split()) == {b"numpy"}


def test_a_target_that_is_mostly_zero_gets_a_reliable_chance_of_more(trained, network, tmp_path):
    dataset = network()
    dataset["x"] = (dataset["x"] - 14).clip(0)
    dataset.to_netcdf(tmp_path / "rain.nc")
    results = trained("Fanned", f"--data.store={tmp_path}/rain.nc", "--evaluation.above=1")
    found, stored = results.metrics["x"], results.predictions()
    assert found["above_0_brier"] < 0.8 * found["above_0_brier_persistence"]
    usual = results.table("reliability").query("event == 'above_0' and count > 500")
    assert len(usual) > 1
    np.testing.assert_allclose(usual["probability"], usual["frequency"], atol=0.15)
    assert not (stored["x_p_above_1"] > stored["x_p_above_0"]).any()


def test_quantiles_are_zero_up_to_the_chance_of_nothing():
    rain = TargetCalibration([0, None], [Event("above", 0.0)], occurrence=[[0, 1], [0.2, 0.6]])
    quantiles = np.array([[0.001, 0.002, 0.003], [1, 2, 3]]).reshape(1, 1, 2, 3)
    found, chances = Uncertainty([0.25, 0.5, 0.9], {"x": rain}).apply(
        "x", quantiles[..., 1], quantiles
    )
    np.testing.assert_allclose(chances["p_above_0"].ravel(), [0.2, 0.6], atol=0.01)
    np.testing.assert_allclose(found.ravel(), [0, 0, 0.003, 0, 2, 3], rtol=1e-6)
