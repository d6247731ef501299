import numpy as np
import pandas as pd
import pytest
import xarray as xr

import wlstme
from wlstme import UserError


def places(**sites):
    return pd.DataFrame(sites, index=["lat", "lon"]).T


def test_sites_change_no_station_and_no_other_site(bundle, store, at, tmp_path):
    (table := tmp_path / "sites.csv").write_text(
        "station,lat,lon\n007,40.05,9.15\nS00001,39.9,8.95\n"
    )
    found = wlstme.forecast(bundle, store, at=at, sites=table)
    assert list(found["station"].values[found["site"]]) == ["007", "site:S00001"]
    assert found["lat"].sel(station="site:S00001") == 39.9
    assert np.isfinite(found["PM2.5_quantiles"]).all()
    xr.testing.assert_identical(
        found.isel(station=slice(10)), wlstme.forecast(bundle, store, at=at)
    )
    alone = wlstme.forecast(bundle, store, at=at, sites=places(**{"007": (40.05, 9.15)}))
    xr.testing.assert_allclose(alone.sel(station="007"), found.sel(station="007"), atol=1e-4)


def test_a_site_is_forecast_as_a_held_out_station_is_scored(bundle, store, at):
    held = store.sel(station="S00007")
    sites = places(school=(float(held["lat"]), float(held["lon"])))
    found = wlstme.forecast(bundle, store, at=at, sites=sites)
    for name in ("PM2.5", "PM2.5_quantiles"):
        site, station = (found[name].sel(station=one) for one in ("school", "S00007"))
        np.testing.assert_allclose(site, station, atol=1e-3)


def test_a_station_that_joins_later_changes_no_past_forecast(bundle, store, at):
    sites = places(school=(40.0, 9.05))
    new = store.isel(station=[3]).assign_coords(station=["A"], lat=("station", [40.0]))
    new = new.where(new["time"] > np.datetime64("2020-02-19"))
    later = wlstme.forecast(bundle, xr.concat([store, new], "station"), at=at, sites=sites)
    expected = wlstme.forecast(bundle, store, at=at, sites=sites)
    xr.testing.assert_allclose(later.drop_sel(station="A"), expected, atol=1e-4)


def test_a_wild_reading_at_any_donor_flags_the_site(bundle, store, at):
    store["PM2.5"] = store["PM2.5"].fillna(30)
    sites = places(school=(float(store["lat"][0]), float(store["lon"][0])))
    assert not wlstme.forecast(bundle, store, at=at, sites=sites)["degraded"].sel(station="school")
    store["PM2.5"].loc[{"station": "S00009", "time": at}] = 5_000
    assert wlstme.forecast(bundle, store, at=at, sites=sites)["degraded"].sel(station="school")


def test_swapped_coordinates_are_flagged(bundle, store, at, capsys):
    store["PM2.5"] = store["PM2.5"].fillna(30)
    found = wlstme.forecast(bundle, store, at=at, sites=places(near=(40, 9), swapped=(9, 40)))
    assert list(found["station"].values[found["degraded"]]) == ["swapped"]
    assert "swapped" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        (places(a=(121.5, 25.0)), "lat of a"),
        (places(a=(40.0, None)), "lon of a"),
        (places(a=(40, 9)).drop(columns="lon"), "needs the columns lon"),
        (pd.concat([places(a=(40, 9))] * 2), "a is repeated"),
        (places(), "not 0"),
    ],
)
def test_a_bad_table_is_named(bundle, store, at, sites, message):
    with pytest.raises(UserError, match=message):
        wlstme.forecast(bundle, store, at=at, sites=sites)


@pytest.mark.parametrize(("name", "reason"), [("lstm", "no neighbours"), ("lstme", "hidden")])
def test_a_model_that_cannot_forecast_sites_says_so(plume_config, store, tmp_path, name, reason):
    model = {"name": name, "hidden": 4, "steps": 2, "checks": 1}
    run = wlstme.train([plume_config, {"model": model}], tmp_path, test=False)
    with pytest.raises(UserError, match=reason):
        wlstme.forecast(run, store, sites=places(a=(40, 9)))


def test_sites_bring_the_models_static_attributes(plume_config, store, at, tmp_path):
    store["height"] = ("station", np.arange(10.0))
    store["kind"] = ("station", np.array(["Urban", "Rural"] * 5, object))
    store.to_netcdf(path := tmp_path / "store.nc")
    data = {"store": str(path), "static": ["height", "kind"]}
    run = wlstme.train([plume_config, {"data": data}], tmp_path / "run", test=False)
    rows = "a,40,9,1,Urban\nb,40,9,1,urban\nc,40,9,9,Urban\nd,40,9,1,Rural\ne,40,9,,\n"
    (table := tmp_path / "sites.csv").write_text(f"id,lat,lon,Height,kind\n{rows}")
    found = wlstme.forecast(run, store, at=at, sites=table)["PM2.5"].sel(lead=1).values[10:]
    assert list(np.isclose(found, found[0], atol=1e-4, rtol=0)) == [True, True, False, False, False]
    for cells, message in [("tall,Urban", "a number"), ("1,Town", "one of Rural, Urban")]:
        table.write_text(f"id,lat,lon,height,kind\na,40,9,{cells}\n")
        with pytest.raises(UserError, match=message):
            wlstme.forecast(run, store, at=at, sites=table)
