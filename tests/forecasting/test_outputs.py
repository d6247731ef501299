import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import wlstme
from wlstme import UserError
from wlstme.cli.main import main
from wlstme.forecasting import outputs

COLUMNS = (
    "station,issued,time,lead,variable,forecast,q0.05,q0.25,q0.5,q0.75,q0.95,"
    "p_above_35,p_below_20,degraded,site,reason,warn_above_35,warn_below_20"
)


def read_geojson(path):
    features = json.loads(path.read_text(encoding="utf-8"))["features"]
    return pd.DataFrame([feature["properties"] for feature in features])


@pytest.mark.parametrize(
    ("suffix", "read"),
    [("csv", pd.read_csv), ("parquet", pd.read_parquet), ("geojson", read_geojson)],
)
def test_tables_hold_the_forecast(bundle, plume_store, at, tmp_path, suffix, read):
    out = tmp_path / f"out.{suffix}"
    assert main(f"forecast {bundle} --store {plume_store} --at {at} --out {out}".split()) == 0
    table, expected = read(out), wlstme.forecast(bundle, plume_store, at=at)
    assert ",".join(table.columns) == COLUMNS and len(table) == 30
    row = table.set_index(["station", "lead"]).loc["S00004", 2]
    expected = expected.sel(station="S00004", lead=2, quantile=0.95)
    assert pd.Timestamp(row["time"]) == pd.Timestamp(row["issued"]) + pd.Timedelta("2h")
    assert pd.Timestamp(row["issued"]) == pd.Timestamp(at)
    assert row["forecast"] == pytest.approx(float(expected["PM2.5"]))
    assert row["q0.95"] == pytest.approx(float(expected["PM2.5_quantiles"]))
    warn_at = expected["PM2.5_p_above_35"].attrs["warn_at"]
    assert (table["warn_above_35"] == (table["p_above_35"] >= warn_at)).all()
    assert row["p_above_35"] == pytest.approx(float(expected["PM2.5_p_above_35"]))


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_arrays_hold_the_forecast_and_replace_an_earlier_one(bundle, store, at, tmp_path, suffix):
    wlstme.forecast(bundle, store, out := tmp_path / f"out.{suffix}", at="2020-02-16")
    expected = wlstme.forecast(bundle, store, out, at=at)
    xr.testing.assert_identical(xr.load_dataset(out), expected)


def test_geojson_points_are_longitude_first(bundle, store, at, tmp_path):
    wlstme.forecast(bundle, store, out := tmp_path / "out.geojson", at=at)
    feature = json.loads(out.read_text(encoding="utf-8"))["features"][-1]
    place = store.sel(station=feature["properties"]["station"])
    np.testing.assert_allclose(feature["geometry"]["coordinates"], [place["lon"], place["lat"]])


def test_a_page_names_the_stations(bundle, store, at, tmp_path):
    wlstme.forecast(bundle, store, out := tmp_path / "out.html", at=at)
    assert "S00004" in out.read_text(encoding="utf-8")


def test_names_stay_text(bundle, store, at, tmp_path):
    names = ["=1+1", "@SUM(A1)", 'a,"b"', "007", "板橋", *store["station"].values[5:]]
    store = store.assign_coords(station=names)
    for suffix in ("csv", "geojson"):
        wlstme.forecast(bundle, store, tmp_path / f"out.{suffix}", at=at)
    written = set(pd.read_csv(tmp_path / "out.csv", dtype=str)["station"])
    assert written == {"'=1+1", "'@SUM(A1)", *names[2:]}
    assert set(read_geojson(tmp_path / "out.geojson")["station"]) == set(names)


def test_a_failure_leaves_the_earlier_output_whole(
    strict, plume_store, at, tmp_path, monkeypatch, capsys
):
    def disk_full(forecast, path):
        path.write_text("station,iss")
        raise OSError("No space left on device")

    (out := tmp_path / "out.csv").write_text("earlier")
    command = f"forecast {strict} --store {plume_store} --out {out}".split()
    assert main(command) == 1
    assert "needs future inputs" in capsys.readouterr().err
    monkeypatch.setitem(outputs.WRITERS, ".csv", disk_full)
    assert main([*command, "--at", at]) == 1
    assert out.read_text() == "earlier" and list(tmp_path.iterdir()) == [out]


def test_out_never_replaces_data(bundle, plume_store, store, at, tmp_path):
    own = shutil.copy(plume_store, tmp_path / "own.nc")
    store.to_zarr(other := tmp_path / "other.zarr", zarr_format=2)
    (sites := tmp_path / "sites.csv").write_text("station,lat,lon\na,40,9\n")
    cases = [(own, "an input"), (sites, "an input"), (other, "not a forecast"), ("a.xlsx", ".csv")]
    for out, message in cases:
        with pytest.raises(UserError, match=message):
            wlstme.forecast(bundle, own, out, at=at, sites=sites)
    xr.testing.assert_equal(xr.load_dataset(other), xr.load_dataset(own))
