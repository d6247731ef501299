"""The tests' size and the intervals' coverage, on simulated models whose truth is known."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from wlstme.evaluation import significance
from wlstme.evaluation.significance import Losses, estimate, holm

TRIALS = 400


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr(significance, "DRAWS", 200)


def errors(random, days, memory, seeds=1, stations=8):
    """Unit errors on (seed, day, station), correlated in time and between stations."""
    shared, own = (random.normal(size=(seeds, days + 50, n)) for n in (1, stations))
    noise = np.sqrt(0.7) * shared + np.sqrt(0.3) * own
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=1)[:, 50:]


def losses(values, root=False):
    sums = (values**2 if root else np.abs(values)).sum(axis=2)
    return Losses(sums, np.full(values.shape[1], float(values.shape[2])), root)


@pytest.mark.parametrize(
    ("days", "memory", "root"),
    [(365, 0, False), (365, 0.9, False), (365, 0.7, True), (60, 0.7, False)],
)
def test_equal_models_are_told_apart_at_about_the_stated_rate(days, memory, root):
    random, rejected, excluded, naive = np.random.default_rng(0), [], [], []
    for _ in range(TRIALS):
        a, b = errors(random, days, memory), errors(random, days, memory)
        found = estimate(losses(a, root), losses(b, root))
        rejected.append(found.p_value < 0.05)
        excluded.append(not found.low < 0 < found.high)
        difference = np.abs(a) - np.abs(b)
        naive.append(abs(difference.mean()) > 1.96 * difference.std() / np.sqrt(difference.size))
    assert 0.025 <= np.mean(rejected) <= 0.08
    assert 0.025 <= np.mean(excluded) <= 0.09
    assert np.mean(naive) > 0.2


@pytest.mark.parametrize("spread", [0, 0.15])
def test_the_rate_holds_whether_or_not_seeds_differ(spread):
    random, rejected = np.random.default_rng(0), []
    for _ in range(TRIALS):
        a, b = (
            errors(random, 200, 0.5, seeds=3) * (1 + spread * random.normal(size=(3, 1, 1)))
            for _ in range(2)
        )
        rejected.append(estimate(losses(a), losses(b)).p_value < 0.05)
    assert 0.015 <= np.mean(rejected) <= 0.09


def test_intervals_cover_the_true_score_and_a_worse_model_is_found():
    random, covered, found_out = np.random.default_rng(0), [], []
    for _ in range(TRIALS // 2):
        a, b = losses(errors(random, 365, 0.7)), losses(1.3 * errors(random, 365, 0.7))
        found = estimate(a)
        covered.append(found.low < stats.halfnorm.mean() < found.high)
        found_out.append(estimate(b, a).p_value < 0.05)
    assert 0.9 <= np.mean(covered) <= 0.99 and np.mean(found_out) > 0.85


def test_identical_models_and_too_few_days():
    values = errors(np.random.default_rng(0), 100, 0.5)
    assert estimate(losses(values), losses(values)) == (0, 0, 0, 1)
    assert np.isnan(estimate(losses(values[:, :4]), losses(2 * values[:, :4]))[1:]).all()


def test_holm():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03]))
    np.testing.assert_allclose(adjusted, [0.06, np.nan, 0.03, 0.06])
