import numpy as np
import pandas as pd
import pytest
import xarray as xr

import wlstme
from datamodules.store.source import Source
from wlstme import UserError
from wlstme.bundles.bundle import read_metadata

HOUR = np.timedelta64(1, "h")


def blank(store, name, start=None, stop=None, station=slice(None)):
    store[name].loc[{"time": slice(start, stop), "station": station}] = np.nan


def test_it_issues_at_the_last_observed_target(bundle, store, at):
    expected = wlstme.forecast(bundle, store, at=at)
    blank(store, "PM2.5", np.datetime64(at) + HOUR)
    found = wlstme.forecast(bundle, store)
    xr.testing.assert_identical(found, expected)
    assert found["issued"] == np.datetime64(at)
    assert list(found["time"].values) == [np.datetime64(at) + n * HOUR for n in (1, 2, 3)]
    assert (found["PM2.5_quantiles"].diff("quantile") >= 0).all()
    assert (found["PM2.5_p_above_35"] + found["PM2.5_p_below_20"] <= 1).all()


def test_nothing_after_the_issue_time_is_seen(bundle, store, at):
    expected, later = wlstme.forecast(bundle, store, at=at), store["time"] - np.datetime64(at)
    for name in store.data_vars:
        known = 0 if name in ("PM2.5", "RAIN") else 3
        store[name] = store[name].where(later <= known * HOUR, 999)
    xr.testing.assert_identical(wlstme.forecast(bundle, store, at=at), expected)
    store["TEMP"] = store["TEMP"].where(later != 3 * HOUR, 30)
    assert not wlstme.forecast(bundle, store, at=at)["PM2.5"].equals(expected["PM2.5"])


def test_only_the_recorded_history_is_read_or_needed(bundle, store, at, monkeypatch, capsys):
    history, rows, read = read_metadata(bundle)["history"], [], Source.read

    def spy(self, name, start, stop, stations=None):
        rows.append(stop - start)
        return read(self, name, start, stop, stations)

    monkeypatch.setattr(Source, "read", spy)
    expected = wlstme.forecast(bundle, store, at=at)
    assert 0 < max(rows) <= history + 3 < store.sizes["time"] - 100
    enough = store.sel(time=slice(np.datetime64(at) - (history - 1) * HOUR, None))
    xr.testing.assert_identical(wlstme.forecast(bundle, enough, at=at), expected)
    assert "short" not in capsys.readouterr().err
    short = wlstme.forecast(bundle, store.sel(time=slice("2020-02-16", None)), at=at)
    assert f"reads {history} steps" in capsys.readouterr().err
    assert np.isfinite(short["PM2.5"]).all()


def test_the_order_of_stations_and_dimensions_does_not_matter(bundle, store, at):
    shuffled = store.isel(station=np.random.default_rng(0).permutation(10)).transpose()
    expected = wlstme.forecast(bundle, store, at=at)
    xr.testing.assert_identical(wlstme.forecast(bundle, shuffled, at=at), expected)


def test_an_absent_station_is_a_silent_one_to_the_others(bundle, store, at, capsys):
    absent = wlstme.forecast(bundle, store.drop_sel(station="S00002"), at=at)
    assert "S00002" in capsys.readouterr().err
    for name in store.data_vars:
        blank(store, name, station="S00002")
    silent = wlstme.forecast(bundle, store, at=at)
    xr.testing.assert_allclose(silent.drop_sel(station="S00002"), absent, atol=1e-4)
    assert silent["degraded"].sel(station="S00002")
    assert np.isfinite(silent["PM2.5_quantiles"]).all()


def test_a_new_station_is_forecast_from_its_own_data_and_changes_no_other(
    bundle, store, at, capsys
):
    new = store.isel(station=[3]).assign_coords(station=["A"], lat=("station", [40.01]))
    found = wlstme.forecast(bundle, xr.concat([store, new], "station"), at=at)
    expected = wlstme.forecast(bundle, store, at=at)
    assert capsys.readouterr().err.count("forecast as new stations: A.") == 1
    xr.testing.assert_allclose(found.drop_sel(station="A"), expected, atol=1e-4)
    new["PM2.5"] = new["PM2.5"] * 3
    dirty = wlstme.forecast(bundle, xr.concat([store, new], "station"), at=at)
    assert (dirty["PM2.5"] > 1.5 * found["PM2.5"]).sel(station="A").all()


def test_partial_gaps_are_flagged(bundle, store, at):
    store["PM2.5"] = store["PM2.5"].fillna(30)
    blank(store, "PM2.5", at, station="S00001")
    blank(store, "RAIN", at, station="S00002")
    blank(store, "TEMP", np.datetime64(at) + 3 * HOUR, station="S00004")
    blank(store, "PM2.5", "2020-02-10", "2020-02-11", station="S00005")
    found = wlstme.forecast(bundle, store, at=at)
    assert list(found["station"].values[found["degraded"]]) == ["S00001", "S00002", "S00004"]
    blank(store, "wind_u", *[np.datetime64(at) + HOUR] * 2)
    assert wlstme.forecast(bundle, store, at=at)["degraded"].all()


def test_a_code_for_a_missing_value_is_a_gap(bundle, store, at):
    found = []
    for value in (-999, np.nan):
        store["PM2.5"].loc[at, "S00001"] = value
        store["TEMP"].loc[np.datetime64(at) + HOUR, "S00004"] = value * -10 + 9  # 9999
        found.append(wlstme.forecast(bundle, store, at=at))
    xr.testing.assert_identical(*(one.drop_vars("reason") for one in found))
    assert found[0]["degraded"].sel(station=["S00001", "S00004"]).all()


def test_a_wild_reading_is_used_but_flagged(bundle, store, at, capsys):
    store["PM2.5"] = store["PM2.5"].fillna(30)
    store["PM2.5"].loc[at, "S00001"] = 5_000
    store["TEMP"].loc[np.datetime64(at) + HOUR, "S00004"] = 280
    found = wlstme.forecast(bundle, store, at=at)
    assert list(found["station"].values[found["degraded"]]) == ["S00001", "S00004"]
    assert found["PM2.5_observed"].sel(station="S00001")[-1] == 5_000
    assert "TEMP is far outside" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "factor", "offset"), [("TEMP", 1, 273.15), ("PM2.5", 1e3, 0), ("PM2.5", 1e-3, 0)]
)
def test_other_units_are_refused_without_a_label(bundle, store, at, name, factor, offset):
    store[name] = (store[name] * factor + offset).drop_attrs()
    with pytest.raises(UserError, match=f"{name} seems to be in other units"):
        wlstme.forecast(bundle, store, at=at)


def test_a_long_episode_is_not_taken_for_other_units(bundle, store, at):
    found = wlstme.forecast(bundle, store.assign({"PM2.5": store["PM2.5"] * 20}), at=at)
    assert found["PM2.5"].median() > 100


def test_a_station_that_has_lost_most_of_its_neighbours_is_flagged(bundle, store, at):
    store["PM2.5"] = store["PM2.5"].fillna(30)
    assert not wlstme.forecast(bundle, store.isel(station=slice(7)), at=at)["degraded"].any()
    assert wlstme.forecast(bundle, store.isel(station=slice(3)), at=at)["degraded"].all()
    new = store.isel(station=[0]).assign_coords(station=["A"])
    assert wlstme.forecast(bundle, new, at=at)["degraded"].all()


def test_a_known_id_in_another_place_is_a_new_station(bundle, store, at, capsys):
    rounded = store.assign_coords(lat=store["lat"].round(1), lon=store["lon"].round(1))
    xr.testing.assert_identical(*(wlstme.forecast(bundle, s, at=at) for s in (store, rounded)))
    elsewhere = store.assign_coords(lat=store["lat"] + 2)
    found = wlstme.forecast(bundle, elsewhere, at=at)
    said = capsys.readouterr().err
    assert "km from where" in said and "not forecast" not in said
    renamed = elsewhere.assign_coords(station=[f"new {name}" for name in store["station"].values])
    expected = wlstme.forecast(bundle, renamed, at=at).assign_coords(
        station=store["station"].values
    )
    xr.testing.assert_allclose(found, expected)
    np.testing.assert_array_equal(found["lat"], elsewhere["lat"])


def test_now_issues_at_the_latest_measurement_unless_that_is_stale(strict, store, at):
    present = pd.Timestamp.now().floor("h").to_datetime64()
    blank(store, "PM2.5", np.datetime64(at) + HOUR)
    live = store.assign_coords(time=store["time"] + (present - 2 * HOUR - np.datetime64(at)))
    assert wlstme.forecast(strict, live, at="now")["issued"] == present - 2 * HOUR
    with pytest.raises(UserError, match="stale"):
        wlstme.forecast(strict, live.assign_coords(time=live["time"] - 9 * HOUR), at="now")


def test_a_store_of_local_dates_takes_a_time_with_an_offset(store, tmp_path):
    days = store[["PM2.5"]].resample(time="1D").mean().assign_attrs(day_timezone="Asia/Taipei")
    days.to_netcdf(path := tmp_path / "days.nc")
    data = {"store": str(path), "targets": ["PM2.5"], "horizon": 1}
    run = wlstme.train({"data": data, "model": "persistence"}, tmp_path / "run", test=False)
    found = wlstme.forecast(run, days, at="2020-02-10T20:00Z")
    assert found["issued"] == np.datetime64("2020-02-11")


def test_missing_future_inputs_are_listed_exactly(strict, store, at):
    blank(store, "TEMP", np.datetime64(at) + 2 * HOUR)
    blank(store, "wind_v", np.datetime64(at) + 3 * HOUR)
    with pytest.raises(UserError) as error:
        wlstme.forecast(strict, store, at=at)
    assert (
        ": TEMP at 2020-02-17T11:00:00 to 2020-02-17T12:00:00; wind_v at 2020-02-17T12:00:00. "
    ) in str(error.value)
    assert "--at 2020-02-17T07:00:00. A network that is trained with model.outage" in str(
        error.value
    )
    assert wlstme.forecast(strict, store, at="2020-02-17T07:00:00").sizes["lead"] == 3


@pytest.mark.parametrize("name", ["PM2.5", "RAIN"])
def test_stale_data_are_refused_by_name(strict, store, at, name):
    blank(store, name, "2020-02-17T06:00")
    assert wlstme.forecast(strict, store, at=at)["degraded"].all()
    blank(store, name, "2020-02-17T00:00")
    with pytest.raises(UserError, match=f"stale.*{name} has no value .* after 2020-02-16T23:00"):
        wlstme.forecast(strict, store, at=at)


def test_an_input_sampled_once_a_day_is_not_stale_between_samples(bundle, store, at):
    store["RAIN"] = store["RAIN"].where(store["time"].dt.hour == 12)
    assert np.isfinite(wlstme.forecast(bundle, store, at=at)["PM2.5"]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda store: store.drop_vars("RAIN"), "no variable 'RAIN'"),
        (lambda store: store.assign(RAIN=store["RAIN"] * np.nan), "RAIN has no value"),
        (lambda store: store.isel(time=slice(None, None, 3)), "time step is 3 h"),
        (lambda store: store.assign(TEMP=store["TEMP"].assign_attrs(units="K")), "TEMP is in K"),
        (lambda store: store.assign_attrs(timezone="Asia/Taipei"), "Asia/Taipei"),
    ],
)
def test_another_kind_of_store_is_refused_by_name(strict, store, at, change, message):
    with pytest.raises(UserError, match=message):
        wlstme.forecast(strict, change(store), at=at)


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("01/02/2020", "year first"),
        ("2019-01-01", "before the store starts"),
        ("2020-02-17T09:00+02:00", "without an offset"),
        ("now", "stale"),
    ],
)
def test_a_bad_issue_time_is_named(bundle, store, time, message):
    with pytest.raises(UserError, match=message):
        wlstme.forecast(bundle, store, at=time)


def test_a_time_between_steps_issues_at_the_step_before(bundle, store, at):
    found = wlstme.forecast(bundle, store, at=pd.Timestamp(at) + pd.Timedelta("59min"))
    assert found["issued"] == np.datetime64(at)


def test_a_model_without_target_history_needs_no_target(plume_config, store, tmp_path):
    data = {"target_history": False, "horizon": 0}
    model = {"name": "lstm", "hidden": 4, "steps": 2, "checks": 1, "warm_up": 6}
    run = wlstme.train([plume_config, {"data": data, "model": model}], tmp_path, test=False)
    found = wlstme.forecast(run, store.drop_vars("PM2.5"))
    assert found["issued"] == store["time"][-1]
    xr.testing.assert_equal(found["PM2.5"], wlstme.forecast(run, store)["PM2.5"])


def test_persistence_needs_no_weather(plume_config, store, tmp_path):
    run = wlstme.train([plume_config, {"model": "persistence"}], tmp_path, test=False)
    last = store["PM2.5"].to_pandas().ffill().iloc[-1]
    np.testing.assert_allclose(wlstme.forecast(run, store)["PM2.5"].sel(lead=3), last)
