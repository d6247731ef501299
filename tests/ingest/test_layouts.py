"""The four layouts and the containers give the same store."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import wlstme
from datamodules.common.errors import UserError
from datamodules.ingest.panels import panel
from datamodules.ingest.recipe import Conversion, Recipe
from datamodules.ingest.tabular import blocks, spool
from wlstme.cli.main import main

TIMES = pd.date_range("2021-03-12", periods=48, freq="h", name="time")
NO2 = pd.DataFrame({"A": np.arange(48) + 0.5, "B": 100.25 - np.arange(48)}, TIMES)
TIDY = NO2.rename_axis(columns="station").stack().rename("NO2").reset_index()


def by_day(columns, **extra):
    rows = [
        {"date": f"{day:%Y-%m-%d}", "station": station, "parameter": "NO2"}
        | dict(zip(columns, NO2[station][f"{day:%Y-%m-%d}"], strict=True))
        | extra
        for day in TIMES[::24]
        for station in NO2
    ]
    return pd.DataFrame(rows).to_csv(index=False)


def check(store):
    assert list(store.data_vars) == ["NO2"]
    assert list(store.station.values) == ["A", "B"]
    np.testing.assert_array_equal(store.time, TIMES)
    np.testing.assert_array_equal(store.NO2, NO2)


LONG = TIDY.melt(["time", "station"]).to_csv(index=False)
LAYOUTS = {
    "column per variable": (TIDY.to_csv(index=False), {}),
    "column per station": (NO2.to_csv(), {"station_columns": "NO2"}),
    "variable and value": (LONG, {}),
    "hours as columns": (by_day([f"{hour:02}" for hour in range(24)]), {}),
}
SAVED = {
    "as it is": lambda text: text,
    "semicolons and commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "title and footer": lambda text: f"Hourly data, 2021\nSource: us\n\n{text}\n\nEnd of file\n",
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n", 2),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "day first": lambda text: text.replace("2021-03-12", "12.03.2021").replace(
        "2021-03-13", "13.03.2021"
    ),
    "month first": lambda text: text.replace("2021-03-12", "3/12/2021").replace(
        "2021-03-13", "3/13/2021"
    ),
    "twice over": lambda text: text + text,
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_however_it_is_saved(read, layout, saved):
    text, options = LAYOUTS[layout]
    check(read(SAVED[saved](text), **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_small_blocks_and_a_spool_on_disk_change_nothing(read, monkeypatch, layout):
    monkeypatch.setattr(blocks, "FIRST_BLOCK", 200)
    monkeypatch.setattr(blocks, "BLOCK", 150)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "STRIDE", 2)
    monkeypatch.setattr(panel, "SLAB_VALUES", 10)
    monkeypatch.setattr("datamodules.store.writing.CHUNK_VALUES", 10)
    text, options = LAYOUTS[layout]
    check(read(text + "\nEnd\n", **options))


def test_a_fault_in_a_later_block_names_its_line(read, monkeypatch):
    monkeypatch.setattr(blocks, "FIRST_BLOCK", 200)
    monkeypatch.setattr(blocks, "BLOCK", 150)
    with pytest.raises(UserError, match="line 82: 'broken'"):
        read(TIDY.to_csv(index=False).replace("A,40.5", "A,broken"))


def test_containers(read, tmp_path):
    text = TIDY.to_csv(index=False)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("README.txt", "These are the data that you asked for.")
        for station, rows in TIDY.groupby("station"):
            archive.writestr(f"{station}.csv", rows.to_csv(index=False))
    TIDY.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"notes": ["read me"]}).to_excel(book, sheet_name="About")
        TIDY.to_excel(book, sheet_name="Data", index=False, startrow=2)
    for name in ("a.csv.gz", "a.zip", "a.parquet", "a.xlsx"):
        check(read(tmp_path / name))
    check(read(TIDY))
    check(read(TIDY.set_index(["time", "station"]).to_xarray()))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet", "a.xlsx", "a.nc", "a.grib"])
def test_a_damaged_file_is_named(read, write, name):
    with pytest.raises(UserError, match=name):
        read(write("not what its name says", name))


def test_whitespace_without_a_header_and_the_station_in_the_name(read, write):
    files = [
        write("".join(f"{t:%Y %m  %d %H}\t {v}\n" for t, v in NO2[s].items()), f"{s}_flow.txt")
        for s in NO2
    ]
    columns = ["year", "month", "day", "hour", "NO2"]
    check(read(files, separator="whitespace", columns=columns, station_in_name=r"^(\w)_"))
    with pytest.raises(UserError, match="--columns"):
        read(files, separator="whitespace")


def test_a_short_whitespace_row_is_not_shifted_left(read):
    with pytest.raises(UserError, match="line 3 has fewer cells"):
        read("date a b\n2020-01-01 1 2\n2020-01-02   3\n2020-01-03 1 2\n")


def test_a_station_table_makes_columns_and_file_names_evident(read, write):
    stations = write("station,lat,lon\nA,1,2\nB,3,4\n", "stations.csv")
    check(read(write(NO2.to_csv(), "NO2.csv"), stations=stations))
    files = [write(NO2[s].rename("NO2").to_csv(), f"2021_{s}_hourly.csv") for s in NO2]
    check(read(files, stations=stations))


def test_sites_above_the_header(read):
    store = read(
        "Site Name,,North,,South,\nLatitude,,56.5,,51.5,\nLongitude,,-3,,0.1,\n"
        "Date,Time,Ozone,Status,Ozone,Status\n"
        "2024-01-01,23:00:00,1,V ugm-3,3,V ugm-3\n2024-01-01,24:00:00,2,V ugm-3,4,P ugm-3\n"
    )
    assert store.Ozone.values.tolist() == [[1, 3], [2, 4]]
    assert store.lat.values.tolist() == [56.5, 51.5]
    assert store.Ozone.units == "ugm-3"


def test_ids_stay_text_and_order_does_not_matter(read):
    rows = [
        f"2020-01-0{d},{s},{d * 10 + i}"
        for d in (1, 2)
        for i, s in enumerate(["007", "7", "NA", "1e3"])
    ]
    store = read("\n".join(["date,station,x", *rows]))
    assert list(store.station.values) == ["007", "1e3", "7", "NA"]
    assert store.x.values[0].tolist() == [10, 13, 11, 12]
    shuffled = np.random.default_rng(0).permutation(rows)
    xr.testing.assert_identical(store, read("\n".join(["date,station,x", *shuffled])))


def test_letter_case(read, write):
    one = write(
        "Date,Station,Temp,NO,No\n2020-01-01,Oslo,1,5.5,1\n2020-01-02,Oslo,2,6.5,2\n", "1.csv"
    )
    two = write("DATE,STATION,TEMP\n2020-01-03,OSLO,3\n", "2.csv")
    store = read([one, two])
    assert set(store.data_vars) == {"Temp", "NO"}
    assert store.Temp.sel(station="Oslo").values.tolist() == [1, 2, 3]
    assert read([one, two], case_sensitive=True).sizes["station"] == 2


def test_constant_columns_become_attributes(read):
    table = TIDY.assign(height=TIDY.station.map({"A": 212.335, "B": 5}), kind=TIDY.station + "!")
    table = pd.concat([table, table.assign(time=table.time + pd.Timedelta("2D"))])
    store = read(table.to_csv(index=False))
    assert store.height.values.tolist() == [212.335, 5]
    assert store.kind.values.tolist() == ["A!", "B!"]


def test_the_command_and_its_summary(write, tmp_path, capsys):
    data = write("d,id,p,v\n2020-01-01,A,x,1\n2020-01-02,A,x,588#\n2020-01-03,A,x,-999\n,,,7\n")
    options = ["--time", "d", "--station", "id", "--variable", "p", "--value", "v"]
    assert main(["ingest", str(data), "--out", str(tmp_path / "s.zarr"), *options]) == 1
    assert "line 4: x is -999" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]
    assert not main(
        ["ingest", str(data), "--out", str(tmp_path / "s.zarr"), *options, "--missing", "-999"]
    )
    summary = capsys.readouterr().err
    for fact in (
        "3 rows",
        "1 values flagged '#'",
        "missing (-999)",
        "but no time",
        "3 steps of 1 d",
    ):
        assert fact in summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "tme"}, "Did you mean 'time'"),
        ({"resampel": "1D"}, "Did you mean 'resample'"),
        ({"shift": {"N02": "1D"}}, "no variable is called 'N02'"),
        ({"shift": {"NO2": "tomorrow"}}, "as in 10min"),
        ({"wind": ["NO2", "dir"]}, "no variable is called 'dir'"),
        ({"timezone": "Europe/Berlim"}, "Europe/Berlin"),
        ({"encoding": "klingon"}, "unknown"),
        ({"stations": "absent.csv"}, "There is no file absent.csv"),
        ({"aggregate": {"NO2": "max"}}, "goes with --resample"),
        ({"resample": "10min"}, "finer than the data"),
        ({"keep": "O3"}, "no column of numbers"),
        ({"start": "2022-01-01"}, "no times between"),
        ({"sheet": "2021"}, "none of the files is a spreadsheet"),
        ({"stations_id": "code"}, "goes with --stations"),
        ({"crs": "EPSG:32633"}, "no x and y"),
        ({"overwrite": True}, "goes with --append"),
    ],
)
def test_mistaken_options(read, options, message):
    with pytest.raises(UserError, match=message):
        read(TIDY.to_csv(index=False), **options)


def test_tables_beside_netcdf_in_a_zip_file_are_named(tmp_path, capsys):
    TIDY.assign(time=pd.to_datetime(TIDY["time"])).set_index(
        ["time", "station"]
    ).to_xarray().to_netcdf(tmp_path / "a.nc")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.nc", "a.nc")
        archive.writestr("more.csv", TIDY.to_csv(index=False))
    wlstme.ingest(tmp_path / "a.zip", tmp_path / "a.zarr")
    assert "Passed over beside the data: more.csv." in capsys.readouterr().err


def test_every_option_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/ingest-options.md").read_text(encoding="utf-8")
    keys = [*Recipe.model_fields, *Conversion.model_fields]
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_options_become_the_recipes_keys(monkeypatch):
    given = {}
    monkeypatch.setattr(wlstme, "ingest", lambda **keys: given.update(keys), raising=False)
    words = "a.csv --columns a,b --columns c --month-first --no-leads --station-columns --append "
    words += "--wind S D --withdraw * A 2020 --keep x --keep y --aggregate x=max,min --header 2"
    assert main(["ingest", *words.split()]) == 0
    assert Recipe.parse(given).model_dump(exclude_unset=True) == {
        "files": ["a.csv"],
        "columns": ["a", "b", "c"],
        "date_order": "month-first",
        "leads": False,
        "station_columns": "value",
        "append": True,
        "wind": ["S", "D"],
        "withdraw": [["*", "A", "2020"]],
        "keep": ["x", "y"],
        "aggregate": {"x": ["max", "min"]},
        "header": 2,
    }
