"""Derived quantities and thresholds of each station, from `train` to `verify`."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import wlstme
from datamodules.common.errors import UserError
from datamodules.derived import Derived
from datamodules.store.clock import Clock
from wlstme.evaluation.results import Results
from wlstme.forecasting.outputs import as_table
from wlstme.inference.warning_fit import best_probability
from wlstme.report.terminal import compared, headline

MDA8 = {"of": "x", "mean": "8h", "per": "1D", "take": "max"}
ALARMS = [13.0, 24.0, np.nan]
AT = "2021-05-10T09:00"


def by_pandas(values, per="1D", take="max", mean=None):
    """The definition, on a frame with wall-clock times."""
    if mean:
        values = values.rolling(mean, min_periods=int(np.ceil(0.75 * mean))).mean()
    groups = values.groupby(values.index.to_period(per) if per in "WM" else values.index.floor(per))
    return groups.agg(take).where(groups.count().ge(0.75 * groups.size(), axis=0))


@pytest.fixture(scope="module")
def hourly():
    random, times = (
        np.random.default_rng(0),
        pd.date_range("2021-01-01", periods=24 * 170, freq="h"),
    )
    noise = random.normal(size=(len(times), 3)) + random.normal(size=(len(times), 1))
    x = lfilter([0.4], [1, -0.95], noise, axis=0) + np.array([12, 22, 32])
    x[random.random(x.shape) < 0.05] = np.nan
    x[3400:3412, 0] = np.nan
    coords = {"time": times, "station": ["a", "b", "c"], "Alarm": ("station", ALARMS)}
    return xr.Dataset({"x": (("time", "station"), x.astype("f4"), {"units": "ppb"})}, coords)


@pytest.fixture(scope="module")
def train(hourly, tmp_path_factory):
    hourly.to_netcdf(store := tmp_path_factory.mktemp("hourly") / "store.nc")
    data = {"store": str(store), "targets": ["x"], "horizon": 38}
    data["derived"] = {"mda8": MDA8, "total": {"of": "x", "per": "12h", "take": "sum"}}
    data["split"] = {"validation": "2021-02-10", "test": "2021-04-20"}
    config = {
        "data": data,
        "model": {"name": "tests.evaluation.own_models.Fanned", "neighbours": 0},
    }
    config["evaluation"] = {"above": {"x": ["Alarm", "own 90%"], "mda8": [23, "Alarm", "own 80%"]}}
    return lambda *more: wlstme.train(config, tmp_path_factory.mktemp("run"), more)


@pytest.fixture(scope="module")
def run(train):
    return train()


@pytest.fixture(scope="module")
def point_run(train):
    return train("--model=persistence", "--model.neighbours=0")


@pytest.fixture(scope="module")
def truth(hourly, run):
    """`mda8` on (time, period, station)."""
    daily, stored = by_pandas(hourly["x"].to_pandas(), mean=8), Results(run / "test").predictions()
    days = stored.indexes["time"].floor("D")
    values = [daily.reindex(days + pd.Timedelta(days=ahead)) for ahead in (0, 1)]
    found = stored["mda8"].copy(data=np.stack([*values, *[values[0] * np.nan] * 2], axis=1))
    return found.where(stored["mda8"].notnull())


@pytest.mark.parametrize(
    ("per", "theirs", "take", "mean"),
    [
        ("1D", "1D", "max", 8),
        ("6h", "6h", "sum", None),
        ("1W", "W", "min", 3),
        ("1MS", "M", "mean", 24),
    ],
)
def test_values_follow_the_local_calendar_over_clock_changes(per, theirs, take, mean):
    clock, random = Clock(3600, zone="Europe/Berlin"), np.random.default_rng(1)
    derived = Derived(of="x", per=per, take=take, mean=mean and f"{mean}h")
    start, stop = clock.steps(np.array(["2020-12-31T23", "2021-12-31T23"], "M8[s]"))
    steps = np.arange(start - derived.reach(clock), stop)
    values = np.where(random.random((len(steps), 4)) < 0.2, np.nan, random.random((len(steps), 4)))
    found = derived.series(clock, values, stop)[derived.ends(clock, start, stop) - start]
    expected = by_pandas(pd.DataFrame(values, clock.local(steps)), theirs, take, mean)
    last = len(expected) - (per == "1W")  # the year ends on a Friday
    np.testing.assert_allclose(found, expected[last - len(found) : last], rtol=1e-6)
    issues, horizon = np.arange(start, stop), derived.horizon(clock)
    assert (derived.edges(clock, horizon, issues)[:, 2] - issues).max() <= horizon
    assert Derived.described(str(derived)) == derived


def test_periods_past_the_horizon_are_left_out(run):
    forecast = Results(run / "test").predictions()["mda8"].sel(time="2021-05-10", station="b")
    assert forecast.dims == ("time", "period")
    assert forecast.notnull().sum("period").values.tolist() == [1] * 9 + [2] * 15


def test_scores_are_those_of_the_stored_forecasts(run, truth):
    results = Results(run / "test")
    stored, found = results.predictions(), results.metrics["mda8"]
    assert found["count"] == truth.count()
    assert found["mae"] == pytest.approx(float(abs(stored["mda8"] - truth).mean()), rel=1e-4)
    alarmed = truth.where(truth["station"] != "c")
    happened, chance = alarmed > xr.DataArray(ALARMS, dims="station"), stored["mda8_p_above_Alarm"]
    assert chance.sel(station="c").isnull().all()
    brier = ((chance - happened) ** 2).where(alarmed.notnull()).mean()
    assert found["above_Alarm_brier"] == pytest.approx(float(brier), rel=1e-4)
    warn_at = np.float32(results.about["targets"]["mda8"]["warn_at"]["above_Alarm"])
    warned = (chance >= warn_at) & alarmed.notnull()
    assert found["above_Alarm_csi"] == pytest.approx(
        (warned & happened).sum() / (warned | happened).sum()
    )
    assert found["above_Alarm_false_alarm_ratio"] == pytest.approx(
        (warned & ~happened).sum() / warned.sum()
    )
    aligned = results.aligned("mda8", 1)
    np.testing.assert_allclose(aligned["observed"], truth.sel(period=1), rtol=1e-6)
    morning = aligned["persistence"].sel(time=AT)
    np.testing.assert_allclose(morning, truth.sel(time="2021-05-09T12", period=0), rtol=1e-6)


@pytest.mark.parametrize("kind", ["run", "point_run"])
def test_ranges_hold_and_the_highest_value_is_not_underforecast(kind, request, truth):
    stored = Results(request.getfixturevalue(kind) / "test").predictions().sel(period=1)
    low, high = (stored["mda8_quantiles"].sel(quantile=level) for level in (0.05, 0.95))
    seen = truth.sel(period=1)
    assert 0.82 < ((low <= seen) & (seen <= high)).sum() / seen.count() < 0.96
    flat = stored["x"].sel(lead=1)
    assert abs((stored["mda8"] - seen).mean()) < 0.4 * abs((flat - seen).mean())


def test_the_verdict_takes_no_credit_for_measured_hours(run):
    results = Results(run / "test")
    row = results.table("period").set_index(["target", "period"]).loc["mda8", 1]
    assert f"period 1, the MAE is {compared(row['mae'], row['naive_mae'])}" in headline(
        results, "mda8"
    )


def test_today_counts_what_is_measured(run, hourly, truth):
    today = Results(run / "test").predictions().sel(period=0)
    ended = today["time"].dt.hour == 23
    np.testing.assert_allclose(today["mda8"][ended], truth.sel(period=0)[ended], rtol=1e-6)
    means = hourly["x"].to_pandas().rolling(8, min_periods=6).mean()
    so_far = (
        means.groupby(means.index.floor("D")).cummax().reindex(today.indexes["time"]).to_numpy()
    )
    assert not (today["mda8_quantiles"].values[..., 0] < so_far - 1e-4).any()
    passed = (so_far > 23.001) & today["mda8"].notnull().values
    assert passed.any() and (today["mda8_p_above_23"].values[passed] == 1).all()


def test_own_percentiles_come_from_each_stations_training_values(run, hourly):
    stored, training = (
        Results(run / "test").predictions(),
        hourly["x"].sel(time=slice("2021-02-09")),
    )
    np.testing.assert_allclose(
        stored["x_threshold_above_own_90"], training.quantile(0.9, "time"), rtol=1e-6
    )
    daily = by_pandas(training.to_pandas(), mean=8)
    np.testing.assert_allclose(
        stored["mda8_threshold_above_own_80"], daily.quantile(0.8), rtol=1e-6
    )


def test_peaks_are_scored_by_size_and_timing(run, hourly):
    results, x = Results(run / "test"), hourly["x"].to_pandas()
    highest = x.rolling(25, center=True, min_periods=1).max()
    peaks = x.where((x == highest) & (x > x[:"2021-02-09"].quantile(0.99)))
    aligned = results.aligned("x", 6)
    sizes = peaks.reindex(aligned["valid"].values).to_numpy() + 0 * aligned["forecast"].values
    row = results.table("lead").set_index("lead").loc[6]
    assert row["peak_count"] == np.isfinite(sizes).sum() > 0
    assert row["peak_bias"] == pytest.approx(
        np.nansum(aligned["forecast"] - sizes) / np.nansum(sizes), rel=1e-4
    )
    assert row["peak_timing"] == pytest.approx(np.abs(np.arange(1, 19) - 6).mean())  # it is flat


def test_a_forecast_is_the_scored_one_and_reads_nothing_later(run, hourly):
    spoiled = hourly.assign(x=hourly["x"].where(hourly["time"] <= np.datetime64(AT), 90))
    issued = wlstme.forecast(run, spoiled, at=AT, scenarios=True)
    stored = Results(run / "test").predictions().sel(time=AT)
    for name in ("mda8", "total_quantiles", "mda8_p_above_own_80", "x_p_above_Alarm"):
        np.testing.assert_allclose(issued[name], stored[name], rtol=1e-5, atol=1e-6)
    assert issued["mda8_time"].dt.day.values[:2].tolist() == [10, 11]
    paths = issued["x_scenarios"]
    tomorrow = paths.rolling(lead=8).mean().sel(lead=slice(15, 38)).max("lead").median("scenario")
    np.testing.assert_allclose(tomorrow, issued["mda8"].sel(period=1), rtol=1e-5)
    assert (
        0.25 < np.corrcoef(paths.mean("lead"))[np.triu_indices(3, 1)].mean() < 0.75
    )  # 0.5 is true


def test_a_revised_alarm_level_takes_effect(run, hourly):
    revised = hourly.assign_coords(Alarm=("station", [np.nan, 90, 1]))
    issued = wlstme.forecast(run, revised, at=AT)
    assert issued["mda8_threshold_above_Alarm"].values.tolist() == [13, 90, 1]
    assert issued["mda8_p_above_Alarm"].sel(period=1).values[1:] == pytest.approx([0, 1], abs=1e-3)


@pytest.mark.parametrize("suffix", [".csv", ".nc", ".zarr", ".parquet", ".geojson"])
def test_verify_scores_what_a_bundle_issued(
    point_run, hourly, truth, tmp_path, suffix, monkeypatch
):
    monkeypatch.setattr("wlstme.api.verify.write_run_page", lambda *_: "")
    bundle, times = wlstme.export(point_run, tmp_path / "bundle"), [AT, "2021-05-12T03:00"]
    for n, time in enumerate(times):
        wlstme.forecast(
            bundle, hourly, tmp_path / "days" / f"{n}{suffix}", at=time, scenarios=n == 0
        )
    found = wlstme.verify(tmp_path / "days", hourly, tmp_path / "out", bundle=bundle).metrics[
        "mda8"
    ]
    results, seen = Results(point_run / "test"), truth.sel(time=times)
    stored = results.predictions().sel(time=times)
    assert found["count"] == seen.count() == 9
    assert found["mae"] == pytest.approx(float(abs(stored["mda8"] - seen).mean()), rel=1e-4)
    warn_at = results.about["targets"]["mda8"]["warn_at"]["above_own_80"]
    warnings = found["above_own_80_hits"] + found["above_own_80_false_alarms"]
    assert warnings == (stored["mda8_p_above_own_80"] >= warn_at).sum()
    assert found["above_Alarm_brier"] is not None and found["coverage_90"] > 0


def test_verify_finds_drift_in_files_of_a_derived_quantity_alone(point_run, hourly, tmp_path):
    bundle = wlstme.export(point_run, tmp_path / "bundle")
    days = pd.date_range(AT, periods=8)
    table = pd.concat(as_table(wlstme.forecast(bundle, hourly, at=day)) for day in days)
    table[table["variable"] == "mda8"].to_csv(file := tmp_path / "mda8.csv", index=False)
    for shift, kinds in [(0, set()), (10, {"error", "coverage"})]:
        store = hourly.assign(x=hourly["x"] + shift)
        assert list(wlstme.verify(file, store, tmp_path / "out", bundle=bundle).metrics) == ["mda8"]
        found = json.loads((tmp_path / "out/drift.json").read_text())["targets"]["mda8"]
        assert {finding["kind"] for finding in found["findings"]} == kinds
    with pytest.raises(UserError, match="steps of 1 d make no max per 1D"):
        wlstme.verify(file, hourly.resample(time="1D").mean(), tmp_path / "out")


def test_compare_takes_no_credit_for_measured_hours_and_picks_no_rival_in_hindsight(run):
    result, results = wlstme.compare(run), Results(run / "test")
    periods = results.table("period").query("target == 'mda8' and period > 0")
    own = result.overall.set_index("target").loc["mda8"]
    errors = periods[["mae", f"{own['naive']}_mae"]].mul(periods["count"], axis=0).sum()
    assert own["skill_naive"] == pytest.approx(1 - errors.iloc[0] / errors.iloc[1], rel=1e-4)
    parts = result.by_time.query("target == 'x'")
    theirs = np.average(parts["mae"] / (1 - parts["skill_naive"]), weights=parts["count"])
    assert theirs == pytest.approx(results.metrics["x"]["naive_mae"], rel=1e-4)


def test_compare_ranks_a_derived_quantity_by_station_thresholds(run, point_run):
    rows = wlstme.compare([run, point_run], score="above_Alarm_brier", labels=["a", "b"]).overall
    for label, one in {"a": run, "b": point_run}.items():
        row = rows.set_index(["target", "model"]).loc["mda8", label]
        assert row["brier"] == pytest.approx(
            Results(one / "test").metrics["mda8"]["above_Alarm_brier"], rel=1e-4
        )


def test_the_probability_to_warn_at_is_chosen_unless_given(run):
    chances = (np.arange(100) + 0.5) / 100
    # For calibrated chances that are spread evenly, the best is the root of t = (1 - t) ** 2.
    assert best_probability(100 * chances, 100 * (1 - chances)) == 0.38
    assert best_probability(chances / 10, 1 - chances) == 0.5
    assert set(Results(run / "test").about["targets"]["x"]["warn_at"].values()) != {0.5}
    given = wlstme.evaluate(run, overrides={"evaluation.warn_at": 0.9, "evaluation.every": 25})
    assert set(given.about["targets"]["mda8"]["warn_at"].values()) == {0.9}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("--data.horizon=6", "data.horizon: 47"),
        ("--data.derived.mda8.of=y", "no target"),
        ("--data.derived.mda8.mean=90min", "whole number"),
        ("--data.derived.mda8.per=5h", "1D, 1W"),
        ("--data.derived.x={of: x, take: max}", "no variable has"),
        ("--data.derived.period={of: x, take: max}", "need the name"),
        ("--evaluation.above.x=[alarm]", "Alarm"),
        ("--evaluation.above.x=[own 100%]", "percentile"),
    ],
)
def test_mistakes_are_refused_before_training(train, override, message, capsys):
    with pytest.raises(UserError, match=message):
        train(override)
    assert "Training" not in capsys.readouterr().err
