"""The pure functions, on series whose answers can be written out."""

from itertools import islice

import numpy as np
import pandas as pd
import pyproj
import pytest

from datamodules import anchors, geometry, splits
from datamodules.config import Split
from datamodules.features.repair import repair_gaps
from datamodules.features.series import fill_forward, mean_of_lags, trailing_sums
from datamodules.features.table import calendar
from datamodules.loading.streams import StreamPlan, Streams
from datamodules.store.clock import Clock

nan = np.nan
DAYS = Clock(seconds=86_400)


def test_gaps_fill_from_the_past_only_and_briefly():
    values = np.array([[nan, 1, nan, nan, nan, 5], [nan, nan, 2, nan, 4, nan]])
    np.testing.assert_array_equal(
        fill_forward(values, 2), [[nan, 1, 1, 1, nan, 5], [nan, nan, 2, 2, 4, 4]]
    )


def test_trailing_sums_skip_what_is_missing():
    sums, counts = trailing_sums(np.array([[1, 2, nan, 4, 5]]), 3)
    assert (sums.tolist(), counts.tolist()) == ([[1, 3, 3, 6, 9]], [[1, 2, 2, 2, 2]])
    np.testing.assert_allclose(
        mean_of_lags(np.array([[2.0, 4, 6, 8]]), [1, 2]), [[nan, 1, 2, 10 / 3]]
    )


def test_a_gap_is_repaired_from_the_most_similar_days():
    high, low = [10, 20, 30, 40], [1, 2, 3, 4]
    values = np.array([high * 4 + low * 4 + high + [10, 20, nan, 40]], np.float32)
    assert repair_gaps(values, per_day=4, reach=100)[0, -2] == 30


def test_distances_and_headings_agree_with_pyproj():
    lat, lon = np.random.default_rng(0).uniform([-80, -180], [80, 180], (2, 50, 2)).T
    a, b = geometry.unit_vectors(lat, lon).transpose(1, 0, 2)
    sphere = pyproj.Geod(a=geometry.EARTH_KM, b=geometry.EARTH_KM)
    azimuth, _, km = sphere.inv(lon[:, 0], lat[:, 0], lon[:, 1], lat[:, 1])
    np.testing.assert_allclose(geometry.distance_km(a, b), km)
    expected = np.stack([np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))], axis=1)
    np.testing.assert_allclose(geometry.heading(a, b), expected, atol=1e-9)


def test_neighbours_cross_the_date_line_and_are_never_the_station_itself():
    points = geometry.unit_vectors(np.zeros(4), np.array([179.9, -179.9, 170, 179.9]))
    found = geometry.nearest_others(points, np.arange(4), np.arange(4), 4)
    assert found[0].tolist() == [3, 1, 2, -1] and found[3].tolist() == [0, 1, 2, -1]


@pytest.mark.parametrize("available", [12, 13, 17, 64])
def test_spaced_ranks_are_distinct_and_reach_the_farthest(available):
    ranks = geometry.spaced_ranks(12, 4, available)
    assert ranks[:4].tolist() == [0, 1, 2, 3] and ranks[-1] == available - 1
    assert (np.diff(ranks) > 0).all()


def test_a_west_wind_makes_the_western_neighbour_upwind(network, untrained):
    line = network.isel(station=[0, 1, 2]).assign_coords(
        lat=("station", [40.0] * 3), lon=("station", [9.9, 10, 10.2])
    )
    tile = untrained(line)[0].tiles[0].arrays
    along = tile["edges"][1, :, 2:4] @ [1, 0]
    assert tile["neighbours"][1].tolist() == [0, 2]
    np.testing.assert_allclose(along, [1, -1], atol=1e-3)


def test_a_mostly_missing_station_is_no_neighbour(network, untrained):
    network["PM2.5"][100:, 4] = nan
    graph = untrained(network)[0].graph
    assert 4 not in graph.candidates and (graph.neighbours[4] >= 0).all()


def test_calendar_features_follow_the_stores_zone(network, untrained):
    utc = untrained(network)[0].schema
    tokyo = untrained(network.assign_attrs(timezone="Asia/Tokyo"))[0].schema
    np.testing.assert_array_equal(calendar(tokyo, np.arange(48)), calendar(utc, np.arange(48) + 9))


def test_months_are_one_step_each():
    times = pd.date_range("1999-11-01", periods=5, freq="MS").values
    clock = Clock.of(times)
    assert str(clock) == "1 month" and np.diff(clock.steps(times)).tolist() == [1] * 4
    np.testing.assert_array_equal(clock.times(clock.steps(times)), times)


def test_passes_restart_at_anchors_and_after_gaps():
    found = list(anchors.pieces(25, 70, warm_up=10, restarts=np.array([0, 45])))
    assert found == [(10, 25, 40), (30, 40, 45), (45, 45, 60), (50, 60, 70)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[(0, 70)], [(70, 85)], [(85, 100)]]),
        (
            {"validation": 0.5, "test": "1970-03-02", "end": "1970-03"},
            [[(0, 45)], [(45, 60)], [(60, 90)]],
        ),
        (
            {"validation": 0.5, "test": 0.6, "scheme": "rolling", "folds": 4, "fold": 2},
            [[(0, 70)], [(70, 80)], [(80, 90)]],
        ),
        ({"scheme": "blocked", "fold": 2}, [[(0, 20), (60, 100)], [(20, 40)], [(40, 60)]]),
    ],
)
def test_splits(settings, expected):
    periods = splits.periods_of(splits.resolve(Split(**settings), DAYS, np.arange(100)), DAYS)
    assert [list(period.ranges) for period in vars(periods).values()] == expected


@pytest.mark.parametrize("turns", [1, 3])
def test_streams_walk_forward_in_the_training_period_on_any_rank(network, untrained, turns):
    network["PM2.5"][:] = np.arange(600)[:, None]
    data, periods, _ = untrained(network)
    plan = StreamPlan(
        seed=0, streams=7, patch=5, length=4, episode=20, turns=turns, noise=2, hide=0.3
    )
    streams = Streams(data, data.issue_ranges(periods.training), plan)
    batches = list(islice(streams.batches(0, range(7)), 40 * turns))
    targets, scored, carry = (
        np.array([b[key] for b in batches]) for key in ("targets", "scored", "carry")
    )
    assert set(targets[scored].ravel()) == set(range(1, 420))
    first = targets[:, :, 0, 0, 0, 0]
    assert (
        (first[turns:] - first[:-turns])[carry[turns:]] == 4
    ).all() and 0.9 < carry.mean() < 0.97
    resumed = next(streams.batches(23, plan.share(1, 2)))
    for key in set(resumed) - {"lead_index"}:
        np.testing.assert_array_equal(resumed[key], batches[23][key][3:])


def test_the_usual_course_tells_weekends_from_working_days(network, untrained):
    times = network.time.to_index()
    rush = (times.hour == 8) & (times.day_of_week < 5)
    network["PM2.5"][:] = (50 + 20 * rush)[:, None]
    data = untrained(network, {"model.long_history": True, "model.logarithm": False})[0]
    table = data.table.read(np.arange(1), data.source.start, data.source.stop)[0]
    courses, actual = table[:, data.columns.lags], table[:, data.columns.season.start]
    late = np.arange(len(times)) > 24 * 18
    errors = np.abs(courses - actual[:, None])[late].max(axis=0) / np.ptp(actual[late])
    assert errors[-1] < 0.1 and errors[0] > 0.9  # the first is yesterday's
    assert not np.isnan(courses[24:]).any()  # it stands in for weeks before the record


def test_a_downpour_is_not_clipped_where_nothing_else_tells_of_a_flood(network, untrained):
    network["RAIN"][50, 0] = 30 * network["RAIN"].std()
    wettest = network["RAIN"].values.max(keepdims=True)
    plain = {"model.logarithm": False}
    scales = [
        untrained(network, plain | {"data.target_history": history})[0].schema.scales["RAIN"]
        for history in (True, False)
    ]
    assert scales[0].apply(wettest) == 8 and scales[1].apply(wettest) > 20
    assert scales[1].apply(1e6 * wettest) <= 40
