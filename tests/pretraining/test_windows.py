"""The rows that a pretrained network reads, and the corpus that they are drawn from."""

import numpy as np
import pytest
import xarray as xr

from datamodules.common.errors import UserError
from datamodules.loading import corpus
from datamodules.loading.corpus import Corpus, StoreSettings
from datamodules.series import pool
from datamodules.series.pool import NEIGHBOURS, PAST, Part, Pool, Wanted
from datamodules.simulate.variety import variety

HOUR, DAY = 3_600, 86_400


def numbered(length, step=HOUR):
    """Each value says where it lies: 100,000 x variable + 10,000 x station + time."""
    variable, station, time = np.indices((3, 2, length))
    neighbours = np.full((2, NEIGHBOURS), -1)
    neighbours[:, 0] = 1, 0
    values = (100_000 * variable + 10_000 * station + time).astype("f4")
    return Part(values, step, np.zeros(length), neighbours, 0 * neighbours, np.ones((3, 2, 3)))


def rows_at(time, horizon=30, **more):
    others = {"others": np.array([[1, 2]]), "ahead": np.array([[False, True]])}
    wanted = Wanted(part=1, variable=np.array([0]), station=0, time=time, **others, **more)
    return Pool([numbered(70), numbered(400), numbered(50)], horizon).windows(wanted)


@pytest.mark.parametrize("time", [0, 5, 150, 380, 399])
def test_a_row_holds_its_series_up_to_the_issue_time_and_nothing_else(time):
    found, columns = rows_at(time), time + np.arange(1 - PAST, 31)

    def expected(first, lag, last=time):
        return np.where((columns >= lag) & (columns - lag <= last), first + columns - lag, np.nan)

    np.testing.assert_array_equal(found["own"][0], [expected(0, lag) for lag in pool.lags(HOUR)])
    np.testing.assert_array_equal(found["near"][0, :, 0], [expected(10_000, n) for n in (0, 24)])
    assert np.isnan(found["near"][0, :, 1:]).all()
    past, future = found["others"][0, 0]
    np.testing.assert_array_equal([past, future], [expected(100_000, 0), expected(200_000, 0, 399)])
    np.testing.assert_array_equal(found["others"][0, 1, 1], expected(200_000, 24))
    np.testing.assert_array_equal(found["observed"][0, 0], expected(0, 0, 399))


def test_nothing_is_read_outside_a_forecasts_own_period():
    found = rows_at(200, start=120, stop=210)
    times = (
        np.concatenate([found[n].ravel() for n in ("own", "near", "others", "observed")]) % 10_000
    )
    assert (np.nanmin(times), np.nanmax(times)) == (120, 209)


@pytest.mark.parametrize(
    ("step", "season"), [(300, 288), (HOUR, 24), (DAY, 7), (7 * DAY, 52), (2_629_800, 12)]
)
def test_each_usual_step_has_its_season(step, season):
    assert pool.lags(step)[:2].tolist() == [0, season] and len(pool.lags(step)) == 19


def test_a_very_short_step_reads_a_bounded_history():
    assert pool.reach(1) == PAST and pool.reach(60) <= PAST + pool.MAX_LAG


@pytest.fixture
def store(tmp_path):
    times = np.arange(400).astype("M8[h]")
    values = np.arange(400.0)[:, None] + [0, 1]
    dataset = xr.Dataset(
        {"x": (("time", "station"), values)}, {"time": times, "station": ["a", "b"]}
    )
    dataset.to_netcdf(tmp_path / "s.nc")
    return str(tmp_path / "s.nc")


def test_pretraining_reads_nothing_after_the_end_and_validates_on_later_times(store):
    drawn = Corpus([StoreSettings(store=store, end="1970-01-10")], 0, 0)
    assert drawn.pool.shapes.tolist() == [[1, 2, 240]]
    random, unit = np.random.default_rng(0), np.arange(240).std()
    learned = drawn.pool.windows(drawn.draw(random, 2_000))
    validated = drawn.pool.windows(drawn.draw(random, 500, validation=True))["observed"][..., PAST:]
    newest = max(np.nanmax(learned[name]) for name in ("own", "observed"))
    assert round(newest * unit) == 227 + 1 and round(np.nanmin(validated) * unit) == 228


def test_a_target_is_never_among_its_own_other_variables():
    own = {"others": np.array([[0]]), "ahead": np.array([[True]])}
    wanted = Wanted(variable=np.array([0]), station=0, time=np.array([200, 201]), **own)
    neighbours, absent = Pool([numbered(400)], 5).windows(wanted)["others"][:, 0, 0]
    assert neighbours.min() >= 10_000 and np.isnan(absent).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"variables": ["y"]}, "no variable 'y'"),
        ({"means": [24]}, "60 steps"),
        ({"end": "x"}, "year"),
    ],
)
def test_a_store_that_cannot_serve_is_named(store, settings, cause):
    with pytest.raises(UserError, match=cause):
        Corpus([StoreSettings(store=store, **settings)], 0, 0)


def test_too_many_values_are_refused_before_they_are_read(store, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_VALUES", 1_000)
    with pytest.raises(UserError, match="over 1,000 values"):
        Corpus([StoreSettings(store=store)] * 2, 0, 0)


def test_simulated_networks_differ_and_are_mostly_observed():
    made = [variety(np.random.default_rng(seed)) for seed in range(20)]
    assert len({step for _, step, *_ in made}) >= 3
    assert all(
        np.isfinite(values).mean() > 0.3 and not np.isinf(values).any() for values, *_ in made
    )


def test_codes_for_missing_values_are_not_learned(store):
    dataset = xr.load_dataset(store)
    dataset["x"][::20] = 99_999
    dataset.to_netcdf(store)
    drawn = Corpus([StoreSettings(store=store)], 0, 0)
    assert np.isnan(drawn.pool.held["values"]).sum() == 2 * drawn.pool.width + 40
