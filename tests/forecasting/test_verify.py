import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import wlstme
from datamodules.store.clock import Clock
from wlstme import UserError
from wlstme.cli.main import main
from wlstme.forecasting import drift
from wlstme.forecasting.issued import read_forecasts
from wlstme.forecasting.outputs import write_forecast

HOURLY = Clock(seconds=3600)


@pytest.fixture(scope="module")
def issued(bundle, plume_store, tmp_path_factory):
    """A folder with the forecasts of the test period's mornings."""
    folder = tmp_path_factory.mktemp("issued")
    for day in range(13, 20):
        wlstme.forecast(bundle, plume_store, folder / f"{day}.csv", at=f"2020-02-{day}T09:00")
    return folder


def joined(folder, store):
    """The independent calculation's table."""
    files = sorted(folder.glob("*.csv"))
    table = pd.concat(pd.read_csv(file, parse_dates=["time", "issued"]) for file in files)
    observed = store["PM2.5"].to_series().rename("observed").dropna().reset_index()
    return table.merge(observed, on=["time", "station"])


def assert_scores_agree(found, table):
    error, passed = table["forecast"] - table["observed"], table["observed"] > 35
    expected = {
        "count": len(table),
        "mae": error.abs().mean(),
        "rmse": np.sqrt((error**2).mean()),
        "coverage_90": table["observed"].between(table["q0.05"], table["q0.95"]).mean(),
        "above_35_brier": ((table["p_above_35"] - passed) ** 2).mean(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_it_gives_a_runs_scores_and_page(issued, bundle, office_run, store, plume_store, tmp_path):
    files, out = [str(path) for path in issued.iterdir()], tmp_path / "verified"
    command = ["verify", *files, "--store", str(plume_store), "--out", str(out)]
    assert main([*command, "--bundle", str(bundle)]) == 0
    found = json.loads((out / "metrics.json").read_text())["PM2.5"]
    assert_scores_agree(found, table := joined(issued, store))
    last = store["PM2.5"].to_pandas().ffill().stack()
    naive = last.loc[list(zip(table["issued"], table["station"], strict=True))].to_numpy()
    assert found["persistence_mae"] == pytest.approx(abs(naive - table["observed"]).mean(), 1e-4)
    in_run = json.loads((office_run / "test" / "metrics.json").read_text())["PM2.5"]
    assert set(in_run) - set(found) == {"held_out", "monitored"}
    assert "No drift" in (out / "report.html").read_text(encoding="utf-8")
    assert main(command) == 0 and not (out / "drift.json").exists()


def test_a_station_that_has_drifted_is_named(issued, bundle, store, tmp_path, capsys):
    store["PM2.5"].loc["2020-02-13":, "S00004"] += 80
    store["PM2.5"].loc["2020-02-13":, "S00005"] = np.nan
    results = wlstme.verify(issued, store, tmp_path, bundle=bundle)
    found = json.loads((results.folder / "drift.json").read_text())
    stations = [finding["station"] for finding in found["targets"]["PM2.5"]["findings"]]
    assert found["drifted"] and list(filter(None, stations)) == ["S00004"]
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "At S00004 the MAE has risen" in text and "Nothing was observed at S00005" in text


@pytest.mark.parametrize(
    ("noise", "kinds"), [(1, []), (2, ["error", "coverage"]), (0.2, ["coverage"])]
)
def test_drift_is_found_where_it_is_and_not_by_chance(noise, kinds):
    promised = {"mae": 1.13, "coverage_90": 0.9}
    for seed in range(5):
        random = np.random.default_rng(seed)
        rows = pd.MultiIndex.from_product([range(60), range(20)], names=["day", "station"])
        rows = rows.to_frame(index=False).assign(lead=1, forecast=0.0)
        shared = random.normal(size=60)[rows["day"]]
        rows["observed"] = noise * (shared + random.normal(size=len(rows)))
        rows["q0.05"], rows["q0.95"] = -2.33, 2.33
        assert [found.kind for found in drift.drift(rows, [0.05, 0.95], promised, {})] == kinds
        untested = [found.kind for found in drift.drift(rows, [0.05, 0.95], {}, {})]
        assert untested == kinds[-1:]
        assert not list(drift.drift(rows[rows["day"] < 3], [0.05, 0.95], promised, {}))


@pytest.mark.parametrize("zone", [None, "Asia/Taipei"])
def test_every_kind_of_file_reads_the_same(bundle, store, at, tmp_path, zone):
    names = ["=1+1", "007", "NA", 'a,"b"', *store["station"].values[4:]]
    forecast = wlstme.forecast(bundle, store.assign_coords(station=names), at=at)
    forecast.attrs |= {"timezone": zone} if zone else {}
    clock = Clock(seconds=3600, zone=zone)
    expected = read_forecasts([forecast], clock)
    assert set(expected["station"]) == set(names)
    assert set(expected["issued"]) == {clock.steps(np.datetime64(at))}
    for suffix in ("csv", "parquet", "geojson", "nc", "zarr"):
        write_forecast(forecast, path := tmp_path / f"one.{suffix}")
        pd.testing.assert_frame_equal(read_forecasts([path], clock), expected)
    assert len(read_forecasts([tmp_path], clock)) == len(expected)


def test_a_file_that_a_spreadsheet_saved_reads_the_same(issued, tmp_path):
    table = pd.read_csv(issued / "14.csv", parse_dates=["issued", "time"])
    options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M", "index": False}
    table = pd.concat([table, pd.DataFrame({"station": ["Total"], "forecast": [1.0]})])
    table.columns = table.columns.str.replace("_", " ").str.title()
    table.to_csv(tmp_path / "saved.csv", encoding="utf-8-sig", **options)
    found, expected = (read_forecasts([p], HOURLY) for p in (tmp_path, issued / "14.csv"))
    pd.testing.assert_frame_equal(found, expected)


def test_folders_within_are_read_and_results_are_kept_apart(issued, plume_store, tmp_path):
    shutil.copytree(issued, tmp_path / "2020" / "02")
    shutil.copytree(issued, tmp_path / "verified", copy_function=lambda _, to: Path(to).touch())
    (tmp_path / "verified" / "about.json").touch()
    assert read_forecasts([tmp_path], HOURLY).equals(read_forecasts([issued], HOURLY))
    for out, message in [(issued, "holds the forecasts"), (tmp_path / "v.html", "Name a folder")]:
        with pytest.raises(UserError, match=message):
            wlstme.verify(issued, plume_store, out)


def test_of_a_forecast_issued_twice_the_last_counts(issued, tmp_path, capsys):
    pd.read_csv(issued / "14.csv").assign(forecast=5).to_csv(tmp_path / "again.csv", index=False)
    found = read_forecasts([issued / "14.csv", tmp_path / "again.csv"], HOURLY)
    assert list(found["forecast"]) == [5] * 30 and "30 forecasts differ" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda store: store.sel(time=slice("2020-02-01")), "no observation yet"),
        (lambda store: store.isel(time=slice(None, None, 3)), "line 2.*steps of 3 h"),
        (lambda store: store.rename({"PM2.5": "PM10"}), "no variable PM2.5"),
        (lambda store: store.assign_coords(station=list("abcdefghij")), "no station S00000"),
    ],
)
def test_another_store_is_refused(issued, store, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        wlstme.verify(issued, change(store), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_other_files_are_refused_and_never_replaced(issued, office_run, plume_store, tmp_path):
    (cut := tmp_path / "cut.parquet").write_bytes(b"PAR1")
    for given in (plume_store, cut, office_run / "metrics.csv", tmp_path / "absent.csv"):
        with pytest.raises(UserError, match=given.name):
            wlstme.verify(given, plume_store, tmp_path / "out")
    results = shutil.copytree(office_run / "test", tmp_path / "test")
    xr.Dataset().to_zarr(tmp_path / "data" / "live.zarr", zarr_format=2)
    for out in (results, tmp_path / "data", tmp_path / "data" / "live.zarr"):
        with pytest.raises(UserError, match="would be lost"):
            wlstme.verify(issued, plume_store, out)
