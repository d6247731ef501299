"""Weather runs that are kept beside the observations."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import wlstme
from datamodules.schema.statistics import fingerprint
from datamodules.station_data import StationData, source_for
from datamodules.store.source import Source
from datamodules.store.weather_runs import after_observed
from wlstme import UserError
from wlstme.bundles.bundle import load_bundle, read_metadata

HOUR, GAP = np.timedelta64(1, "h"), np.nan
WEATHER = ["TEMP", "wind_u", "wind_v"]


def test_observations_serve_until_the_first_run_is_published(store, with_runs):
    both = with_runs(store, first=0, leads=range(25))
    both["TEMP_forecast"] = both["TEMP_forecast"].where(both["issued"] >= both["time"][600].values)
    source = Source(wlstme.open_store(both), delay=2 * 3600)
    assert source.first_run("TEMP") == source.start + 602 and source.first_run("RAIN") == np.inf
    found = source.read_ahead("TEMP", source.start + 601, source.start + 603, 3)[4]
    observed, run = store["TEMP"].values[:, 4], both["TEMP_forecast"].values[100, :, 4]
    np.testing.assert_allclose(found, [observed[601:605], [observed[602], *run[3:6]]])


def test_the_seam_between_runs_is_bridged_but_no_long_gap():
    runs = np.array([[9, GAP, GAP, 4, GAP, GAP, GAP], [GAP, 2, GAP, GAP, GAP, GAP, 7]], np.float32)
    found = after_observed(np.array([1, GAP], np.float32), runs, 2)
    np.testing.assert_allclose(found, [[1, 2, 3, 4, 4, 4, GAP], [GAP, 2, 2, 2, GAP, GAP, 7]])


@pytest.mark.parametrize("nudge", [True, None])
def test_a_runs_present_error_fades_in_new_runs_only(bundle, store, with_runs, nudge):
    schema = load_bundle(bundle).model.schema
    assert schema.features.nudge
    schema = replace(schema, features=schema.features.model_copy(update={"nudge": nudge}))
    both = with_runs(store, leads=range(25), error=0)
    both["TEMP_forecast"] = both["TEMP_forecast"] + 2
    data = StationData(schema, source_for(schema, wlstme.open_store(both)))
    issue, column = data.source.start + 600, schema.future.index("TEMP")
    found = data.raw_ahead(np.array([4]), issue, issue + 1)[0, 0, :, column]
    left = 2 - 2 * np.exp(-np.arange(4) / 6) if nudge else [0, 2, 2, 2]
    np.testing.assert_allclose(found - store["TEMP"].values[600:604, 4], left, atol=1e-4)


def test_runs_are_part_of_a_stores_fingerprint(store, with_runs):
    sources = [Source(wlstme.open_store(with_runs(store, error=error))) for error in (1, 2)]
    assert len({fingerprint(source, ["TEMP"], 3) for source in sources}) == 2


def test_a_model_of_observed_weather_reads_runs_and_no_later_observation(
    bundle, store, at, with_runs
):
    expected = wlstme.forecast(bundle, store, at=at)
    perfect = with_runs(store, leads=range(25), error=0)
    for name in WEATHER:
        perfect[name] = perfect[name].where(perfect["time"] <= np.datetime64(at), 3)
    xr.testing.assert_allclose(wlstme.forecast(bundle, perfect, at=at), expected, atol=1e-3)
    alone = perfect.drop_vars(WEATHER).rename({f"{name}_forecast": name for name in WEATHER})
    xr.testing.assert_allclose(wlstme.forecast(bundle, alone, at=at), expected, atol=1e-3)
    erring = wlstme.forecast(bundle, with_runs(store), at=at)
    assert abs(erring["PM2.5"] - expected["PM2.5"]).max() > 0.01


@pytest.mark.parametrize(("last", "thin"), [(None, False), ("2020-02-01", True)])
def test_runs_that_have_stopped_are_pointed_out(
    plume_config, store, with_runs, tmp_path, capsys, last, thin
):
    with_runs(store).sel(issued=slice(last)).to_netcdf(path := tmp_path / "both.nc")
    config = {"data": plume_config["data"] | {"store": str(path)}, "model": "linear"}
    wlstme.train(config, tmp_path / "run", report=False)
    assert ("The weather runs of TEMP cover 0% of the leads" in capsys.readouterr().err) == thin


def test_runs_in_other_units_are_refused(bundle, store, at, with_runs):
    both = with_runs(store)
    kelvin = both["TEMP_forecast"] + 273.15
    for runs in (kelvin.assign_attrs(units="K"), kelvin.drop_attrs()):
        with pytest.raises(UserError, match="TEMP_forecast"):
            wlstme.forecast(bundle, both.assign(TEMP_forecast=runs), at=at)


def test_a_run_on_both_is_scored_on_runs_as_its_bundle_forecasts(
    plume_config, store, at, with_runs, tmp_path
):
    with_runs(store, first=600).to_netcdf(path := tmp_path / "both.nc")
    run = wlstme.train(plume_config, tmp_path / "run", {"data.store": str(path)})
    bundle = wlstme.export(run, tmp_path / "bundle")
    scored = xr.open_zarr(run / "test" / "predictions.zarr")["PM2.5_quantiles"].sel(time=at)
    found = wlstme.forecast(bundle, path, at=at)
    np.testing.assert_allclose(found["PM2.5_quantiles"], scored, atol=2e-3)
    assert "comment" not in found.attrs and read_metadata(bundle)["observed_future"] == []
