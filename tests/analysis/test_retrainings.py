"""The intervals' coverage, by simulation. As in the workflow, all of a curve's networks see the same test points."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import ndtr

from codim.analysis.intervals import accuracy_interval, mean_interval, score_interval
from codim.papers.geometry.tradeoff.measures import median_interval
from codim.papers.quantities import area, difference, lead, median_radius

RUNS = 1000
# The standard error of a coverage of 0.95 over that many runs is 0.007.
LEAST_COVERAGE = 0.93
BUDGETS = np.linspace(-2, 2, 9)


def accuracies(rng, level, spread, networks, points, budgets=(0,), shared=True):
    """(RUNS, networks, budgets) accuracies and their true mean. A network's skill must beat a point's hardness."""
    skill = rng.normal(level, spread, (RUNS, networks, 1))
    hardness = rng.standard_normal((RUNS, 1 if shared else networks, points), np.float32)
    found = np.stack([(skill - budget > hardness).mean(2) for budget in budgets], 2)
    return found, ndtr((level - np.array(budgets)) / np.hypot(1, spread)).mean()


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for _, low, high in intervals])


def width(intervals):
    return np.mean([high - low for _, low, high in intervals])


@pytest.mark.parametrize(("networks", "points"), [(2, 10), (3, 1000), (20, 10), (20, 400)])
@pytest.mark.parametrize(("level", "spread"), [(0, 0), (0.5, 0.6), (2.5, 0.3), (-3, 0.2)])  # from 0.002 to 0.99
def test_the_interval_covers_the_mean_over_networks_and_points(level, spread, networks, points):
    runs, truth = accuracies(np.random.default_rng(0), level, spread, networks, points)
    assert coverage((accuracy_interval(run, points) for run in runs), truth) >= LEAST_COVERAGE


@pytest.mark.parametrize(("level", "spread"), [(0, 0), (2, 0.3)])
def test_it_covers_where_networks_find_different_points_hard(level, spread):
    runs, truth = accuracies(np.random.default_rng(0), level, spread, 5, 40, shared=False)
    assert coverage((accuracy_interval(run, 40) for run in runs), truth) >= LEAST_COVERAGE


def test_rare_bad_networks_cost_less_coverage_than_with_students_interval():
    runs, truth = accuracies(np.random.default_rng(0), 1.5, 1, 6, 400)
    intervals = [accuracy_interval(run, 400) for run in runs]
    assert coverage(intervals, truth) > 0.88 > coverage(map(mean_interval, runs[..., 0]), truth)
    assert np.mean([high < truth for _, _, high in intervals]) < 0.025


def test_neither_source_of_error_is_enough_alone():
    alike, truth = accuracies(np.random.default_rng(0), 0, 0.02, 3, 200)
    assert coverage(map(mean_interval, alike[..., 0]), truth) < 0.8
    unlike, truth = accuracies(np.random.default_rng(0), 0, 0.4, 3, 200)
    assert coverage((accuracy_interval([run.mean()], 200) for run in unlike), truth) < 0.8


@pytest.mark.parametrize("networks", [1, 2, 20])
@pytest.mark.parametrize("right", [0, 1, 30, 40])
def test_networks_that_agree_get_the_exact_binomial_interval_of_one(networks, right):
    expected = stats.binomtest(right, 40).proportion_ci()
    assert accuracy_interval([right / 40] * networks, 40) == pytest.approx((right / 40, *expected))


def test_many_points_and_networks_leave_students_interval():
    shares = np.random.default_rng(0).normal(0.5, 0.05, 200)
    expected = stats.ttest_1samp(shares, 0).confidence_interval()
    assert accuracy_interval(shares, 10**9)[1:] == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.lists(st.integers(0, 20), min_size=3, max_size=3), min_size=1, max_size=5), st.integers(1, 3))
def test_it_always_has_a_width_and_holds_its_mean(counts, budgets):
    curves = np.divide(counts, 20)[:, :budgets]
    value, low, high = accuracy_interval(curves, 20)
    assert 0 <= low <= value <= high <= 1 and value == pytest.approx(curves.mean())
    assert high - low > 0.1


@pytest.mark.parametrize(
    ("level", "spread", "networks", "points"), [(0, 0, 1, 10), (0, 0.3, 3, 200), (4, 0.2, 20, 40), (-4, 0, 2, 200)]
)
def test_it_covers_the_area_under_a_curve(level, spread, networks, points):
    runs, truth = accuracies(np.random.default_rng(0), level, spread, networks, points, BUDGETS)
    assert coverage((accuracy_interval(run, points) for run in runs), truth) >= LEAST_COVERAGE


@pytest.mark.parametrize("wrong", [0.002, 0.01, 0.05])
def test_an_area_allows_for_rare_points_that_the_sample_missed(wrong):
    """Every other point has the same radius, halfway along the budgets."""
    right = np.random.default_rng(0).binomial(200, 1 - wrong, RUNS) / 200
    assert coverage((accuracy_interval([[share, 0]], 200) for share in right), (1 - wrong) / 2) >= LEAST_COVERAGE


def test_an_area_is_about_as_sharp_as_if_each_points_radius_were_known():
    radii, budgets = np.random.default_rng(0).normal(0.6, 0.1, 2000), np.arange(0, 1.2, 0.05)
    survives = radii > budgets[:, None]
    table = pd.DataFrame({"seed": np.nan, "epsilon": budgets, "accuracy": survives.mean(1), "n_points": 2000})
    expected = stats.ttest_1samp(survives[budgets < 1].mean(0), 0).confidence_interval()
    assert area(table)[1:] == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(("levels", "networks", "points"), [((0.3, 0), 3, 200), ((4, 3), 20, 20)])
def test_the_difference_of_two_areas_is_covered(levels, networks, points, shared):
    """Curves at two codimensions have the same test points, and curves on two grids do not."""
    (first, high), (second, low) = (
        accuracies(np.random.default_rng(seed), level, spread, networks, points, BUDGETS[::4])
        for seed, level, spread in zip((0, 0 if shared else 1), levels, (0.05, 0.3), strict=True)
    )
    pairs = zip(first, second, strict=True)
    found = (difference(accuracy_interval(a, points), accuracy_interval(b, points)) for a, b in pairs)
    assert coverage(found, high - low) >= LEAST_COVERAGE


@pytest.mark.parametrize(("of_networks", "of_points"), [(1, 0), (0, 1), (1, 3)])
def test_a_mean_score_is_covered(of_networks, of_points):
    rng = np.random.default_rng(0)
    runs = rng.normal(0, of_networks, (RUNS, 3, 1)) + rng.normal(0, of_points, (RUNS, 1, 28))
    assert coverage(map(score_interval, runs + rng.normal(0, 0.3, runs.shape)), 0) >= LEAST_COVERAGE


def test_a_median_radius_is_covered_where_the_networks_agree():
    assert median_interval(np.arange(1.0, 101)) == (40, 61)  # the sign test's ranks
    assert median_interval(np.ones(5)) == (0, np.inf)
    ends = [median_interval(radii) for radii in np.random.default_rng(0).exponential(size=(RUNS, 200))]
    assert coverage(((None, *pair) for pair in ends), np.log(2)) >= LEAST_COVERAGE
    rows = pd.DataFrame({"seed": [0, 1], "median_radius": 0.7, "median_sample_low": 0.6, "median_sample_high": 0.9})
    assert median_radius(rows) == pytest.approx((0.7, 0.6, 0.9))


def test_a_lead_is_paired_by_seed_and_covers_the_true_one():
    def rows(shares, seeds=range(3)):
        return pd.DataFrame({"seed": seeds, "accuracy": shares, "n_points": 500})

    rng = np.random.default_rng(0)
    skill = rng.normal(0, 0.3, (300, 3, 1))
    own = skill + rng.normal(0.4, 0.1, skill.shape)
    first, second = ((level > rng.normal(size=(300, 1, 500))).mean(2) for level in (own, skill))
    leads = [lead(rows(a[::-1], [2, 1, 0]), rows(b)) for a, b in zip(first, second, strict=True)]
    assert coverage(leads, ndtr(0.4 / np.sqrt(1 + 0.3**2 + 0.1**2)) - 0.5) >= LEAST_COVERAGE
    assert width(leads) < 0.3  # unpaired, it is over twice that
    assert lead(rows([0.8], [np.nan]), rows([0.2, 0.3, 0.4])).value == pytest.approx(0.5)
