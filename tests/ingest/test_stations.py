"""Station tables and station netCDF."""

import gc
import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datamodules.common.errors import UserError
from datamodules.ingest.tabular.stations import read_stations
from datamodules.ingest.tabular.tables import read_table
from datamodules.store.opening import open_store

DAYS = pd.date_range("2020-01-01", periods=3)


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        ("43.30694", "-8.37222"),
        ("43,30694 N", "8,37222 W"),
        ("431825N", "082220W"),
        ("43°18'25\"N", "8°22'20\"W"),
        ("43 18 25", "-8 22 20"),
        ("N43°18.4167'", "351.62778"),
    ],
)
def test_coordinates(write, lat, lon):
    stations = read_stations(write(f"id\tLatitude\tLongitude\n007\t{lat}\t{lon}\n"))
    assert list(stations.index) == ["007"]
    assert stations.to_numpy()[0] == pytest.approx([43.30694, -8.37222], abs=1e-4)


def test_a_projection_and_attributes(write):
    path = write("station;x;y;code;height;kind\nA;500000;0;08002;1,5;urban\nB;500000;0;;;URBAN\n")
    stations = read_stations(path, crs="EPSG:32633")
    assert stations.loc["A", ["lat", "lon", "height"]].tolist() == pytest.approx([0, 15, 1.5])
    assert stations["code"]["A"] == "08002"
    assert stations["kind"].tolist() == ["urban", "urban"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("station,lat,lon\nA,116.4,39.9\n", "line 2: '116.4' is not a latitude"),
        ("station,lat,lon\nA,1,2\nA,3,4\n", "'A' on lines 2, 3"),
        ("station,lat,lon\nA,1,2\n,3,4\n", "line 3 has no station id"),
        ("lat,lon\n1,2\n", "no column of station ids"),
        ("station,lat,lon\nA,1,5,2,5\n", "line 2 has more cells"),
    ],
)
def test_faulty_station_tables(write, text, message):
    with pytest.raises(UserError, match=message):
        read_stations(write(text))


def test_read_table_gives_text_by_line(write):
    table = read_table(
        write("River links\n\nsource;target;km\n007; NA ;1,5\n\n# a remark\n7;1e3;\n")
    )
    assert table.to_dict("index") == {
        4: {"source": "007", "target": "NA", "km": "1,5"},
        7: {"source": "7", "target": "1e3", "km": ""},
    }


def test_a_table_of_other_stations_is_refused(read, write):
    with pytest.raises(UserError, match="leading zeros"):
        read(
            "date,station,x\n2020-01-01,007,1\n",
            stations=write("station,lat,lon\n7,1,2\n", "s.csv"),
        )


def test_netcdf_with_other_names(read, write):
    dataset = xr.Dataset(
        {
            "sun": (("instance", "t"), [[1, 2, 3], [4, 5, -999]], {"units": "hours"}),
            "name": ("instance", np.array([b"b", b"a"]), {"cf_role": "timeseries_id"}),
        },
        {"t": DAYS[::-1], "latitude": ("instance", [1.0, 2]), "longitude": ("instance", [3.0, 4])},
    )
    with pytest.raises(UserError, match="sun is -999"):
        read(write(dataset, "a.nc"))
    store = read(write(dataset, "b.nc"), missing=-999)
    assert store.sun.sel(station="b").values.tolist() == [3, 2, 1]
    assert (store.lat.sel(station="a"), store.sun.units) == (2, "hours")


def test_a_group_per_station(read, tmp_path):
    groups = {
        name: xr.Dataset({"rain": ("time", [i, 1.0, 2])}, {"time": DAYS}, {"lat": 50 + i, "lon": 8})
        for i, name in enumerate(["one", "two", "fake"])
    }
    xr.DataTree.from_dict(groups).to_netcdf(tmp_path / "groups.nc")
    store = read(tmp_path / "groups.nc", only=["one", "two"])
    assert (store.rain.values[0].tolist(), store.lat.values.tolist()) == ([0, 1], [50, 51])


def test_handles_on_one_netcdf_file_close_in_any_order(write):
    ids = np.array(["a", "b"], object)
    path = write(
        xr.Dataset({"x": (("time", "station"), np.ones((3, 2)))}, {"station": ids, "time": DAYS}),
        "a.nc",
    )
    gc.freeze()
    try:
        for order in itertools.permutations(range(3)):
            handles = {i: open_store(path) for i in range(3)}
            for i in order:
                del handles[i]
                gc.collect()
                assert all(store.x.sum() == 6 for store in [open_store(path), *handles.values()])
    finally:
        gc.unfreeze()


@pytest.mark.parametrize(
    "link",
    [
        ("station", [1, 3], {"sample_dimension": "obs"}),
        ("obs", [0, 1, 1, 1], {"instance_dimension": "station"}),
    ],
)
def test_ragged_arrays(read, write, link):
    dataset = xr.Dataset(
        {"x": ("obs", [1.0, 2, 3, 4], {"units": "mm"}), "link": link, "lat": ("station", [5.0, 6])},
        {"time": ("obs", DAYS[[1, 0, 1, 2]]), "station": ["a", "b"]},
    )
    store = read(write(dataset, "ragged.nc"))
    np.testing.assert_array_equal(store.x.T, [[np.nan, 1, np.nan], [2, 3, 4]])
    assert (store.x.units, store.lat.values.tolist()) == ("mm", [5, 6])


@pytest.mark.parametrize("mark", ["# ", ""])
def test_titles_with_more_digits_than_the_rows(write, mark):
    text = f"{mark}Exported: 2021-07-05\n{mark}Source: x\nstation,lat,lon,z\nA,1,2,3\nB,3,4,\n"
    assert read_stations(write(text + "Made on 2021-07-05 12:00\n")).lon.tolist() == [2, 4]


def test_an_id_with_a_decimal_point_is_the_known_station(read, tmp_path):
    out = tmp_path / "s.zarr"
    read("date,station,Q\n2020-01-01,7,1\n2020-01-02,7,2\n", out=out)
    store = read("date,station,Q\n2020-01-03,7.0,3\n2020-01-03,7.1,4\n", out=out, append=True)
    assert list(store["station"]) == ["7", "7.1"] and list(store["Q"].sel(station="7")) == [1, 2, 3]


def test_an_attribute_survives_blanks_in_quotes_and_other_spellings(read):
    owners = ["Le Pré", "", "Le\xa0Pre\u0301."]
    rows = "".join(f'{day:%F},A,1,"{owner}",""\n' for day, owner in zip(DAYS, owners, strict=True))
    store = read(f"date,station,Q,owner,remark\n{rows}", attributes=["remark"])
    assert store["owner"].item() == "Le Pré" and "remark" not in store
