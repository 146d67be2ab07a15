"""The formulas of Adversarial Spheres, against closed forms, mpmath and Monte Carlo."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.special import ndtr

from codim.geometry.error_sets import (
    cap_distance,
    cap_distance_normal,
    ignorable_share,
    least_error,
    least_error_normal,
    log_share,
    log_share_normal,
    nearest_errors,
)
from codim.geometry.manifolds import Spheres
from codim.papers.spheres.references import cap_bound, closest_pair

seeded = settings(derandomize=True, deadline=None, max_examples=30)


def unit_points(count, dimension, seed=0):
    x = np.random.default_rng(seed).standard_normal((count, dimension))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def log_beta_tail(used, dimension, threshold):
    with mpmath.workdps(50):
        shape = mpmath.mpf(dimension - used) / 2, mpmath.mpf(used) / 2
        return float(mpmath.log(mpmath.betainc(*shape, 0, 1 - mpmath.mpf(threshold), regularized=True)))


@seeded
@given(st.integers(2, 600), st.floats(0, 1), st.floats(1e-4, 1 - 1e-4))
def test_a_share_with_two_coefficients_is_a_beta_tail(dimension, fraction, threshold):
    used = 1 + int(fraction * (dimension - 2))
    expected = log_beta_tail(used, dimension, threshold)
    assert log_share((np.arange(dimension) < used) - threshold) == pytest.approx(expected, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize(("used", "threshold"), [(1, 0.16), (1, 0.999), (250, 0.8), (499, 0.9999)])
def test_the_share_is_accurate_far_into_the_tail(used, threshold):
    expected = log_beta_tail(used, 500, threshold)
    assert log_share((np.arange(500) < used) - threshold) == pytest.approx(expected, abs=1e-7)


def test_the_share_with_distinct_coefficients_matches_partial_fractions():
    # Each coefficient twice makes a sum of exponentials, whose tail is a finite sum.
    c = [0.02, 0.005, *-np.linspace(0.1, 1, 30)]
    with mpmath.workdps(60):
        exact = sum(mpmath.fprod(mpmath.mpf(a) / (mpmath.mpf(a) - b) for b in c if b != a) for a in c[:2])
    assert exact < 1e-20
    assert log_share(np.repeat(c, 2)) == pytest.approx(float(mpmath.log(exact)), abs=1e-7)


def test_both_shares_match_monte_carlo_where_it_reaches():
    c = np.linspace(-1.1, 0.9, 200)
    counted = np.mean(unit_points(40_000, 200) ** 2 @ c > 0)
    assert math.exp(log_share(c)) == pytest.approx(counted, abs=4 * math.sqrt(counted / 40_000))
    assert math.exp(log_share_normal(c)) == pytest.approx(counted, rel=0.15)
    assert log_share_normal([1, -3]) == pytest.approx(math.log(ndtr(-2 / math.sqrt(20))))


def test_empty_and_full_error_sets():
    assert log_share([-1, 0]) == log_share([0, 0]) == log_share_normal([0, 0]) == -math.inf
    assert log_share([1, 0]) == 0
    assert np.isnan(nearest_errors([-1, -2], [[1, 0]])).all()


@pytest.mark.parametrize("bad", [[], [1, math.nan], [[1, -1]]])
def test_bad_coefficients_are_refused(bad):
    with pytest.raises(ValueError, match="coefficients"):
        log_share(bad)


@seeded
@given(st.integers(0, 10_000))
def test_no_sampled_error_is_nearer_than_the_nearest(seed):
    rng = np.random.default_rng(seed)
    c, x, sampled = (
        [rng.uniform(0.2, 1), *rng.uniform(-1, 1, 2)],
        unit_points(8, 3, seed),
        unit_points(20_000, 3),
    )
    nearest = nearest_errors(c, 1.3 * x) / 1.3
    assert np.linalg.norm(nearest, axis=1) == pytest.approx(1)
    assert (nearest**2 @ c > -1e-9).all()
    brute = np.sqrt(2 - 2 * (x @ sampled[sampled**2 @ c > 0].T).max(1))
    slack = brute - np.linalg.norm(nearest - x, axis=1)
    assert slack.min() > -1e-9
    assert slack.max() < 0.06


def test_the_nearest_error_from_the_equator_and_from_inside():
    nearest = nearest_errors([3, -1, -1], [[0, 1, 0], [0.8, 0.6, 0]])
    assert np.abs(nearest) == pytest.approx(np.array([[0.5, math.sqrt(0.75), 0], [0.8, 0.6, 0]]))


@seeded
@given(st.floats(1e-9, 1))
def test_the_cap_distance_on_a_circle(share):
    expected = 4 / math.pi * (1 - math.cos(math.pi * (1 - share) / 2))
    assert cap_distance(2, share) == pytest.approx(expected, abs=1e-8)


def test_the_cap_distance_matches_monte_carlo():
    angles = np.arccos(unit_points(50_000, 40)[:, 0])
    sampled = np.mean(2 * np.sin(np.maximum(angles - np.quantile(angles, 0.05), 0) / 2))
    assert cap_distance(40, 0.05) == pytest.approx(sampled, rel=0.02)


@pytest.mark.parametrize("share", [1e-4, 1e-20])
def test_the_cap_distance_tends_to_its_approximation(share):
    assert cap_distance(10**6, share) == pytest.approx(cap_distance_normal(10**6, share), rel=1e-3)


def test_the_bound_falls_as_the_error_rate_rises():
    assert (np.diff(cap_bound(500)["cap_distance"]) < 0).all()


def test_an_ellipsoids_errors_are_nearer_than_a_cap_of_their_share():
    c, x = np.linspace(-1.6, 0.4, 60), unit_points(400, 60)
    distance = np.linalg.norm(nearest_errors(c, x) - x, axis=1).mean()
    assert 0.5 < distance / cap_distance(60, math.exp(log_share(c))) < 1


@pytest.mark.parametrize(("dimension", "share"), [(1, 0.1), (5, 0), (5, 1.1), (5, math.nan)])
def test_bad_caps_are_refused(dimension, share):
    with pytest.raises(ValueError, match="must be"):
        cap_distance(dimension, share)


@pytest.mark.parametrize("used", [1, 12, 28, 29])
def test_the_least_error_is_that_of_the_best_sampled_threshold(used):
    lengths = np.sum(unit_points(40_000, 30)[:, :used] ** 2, axis=1)
    sampled = min(np.mean(lengths > cut) + np.mean(1.69 * lengths < cut) for cut in np.linspace(0, 1, 201)) / 2
    assert least_error(30, used, 1.3) == pytest.approx(sampled, abs=0.004)


def test_the_least_error_in_the_tail_matches_mpmath():
    def error(cut):
        return math.exp(log_beta_tail(760, 2000, cut)) + math.exp(log_beta_tail(1240, 2000, 1 - cut / 1.69))

    best = min(map(error, np.linspace(0.47, 0.5, 61))) / 2
    assert least_error(2000, 760, 1.3) == pytest.approx(best, rel=0.02, abs=0)


@pytest.mark.parametrize("rate", [least_error, least_error_normal])
def test_the_ignorable_share_is_the_largest(rate):
    used = round(1000 * (1 - ignorable_share(1000, 1e-8, 1.3, rate)))
    assert rate(1000, used, 1.3) <= 1e-8 < rate(1000, used - 1, 1.3)


@pytest.mark.parametrize(("dimension", "points"), [(500, 2), (20, 1100)])
def test_the_closest_pair_matches_brute_force(dimension, points):
    expected = pdist(Spheres(dimension - 1).sample(points, 0)[0][:points]).min()
    assert closest_pair(dimension, points)["distance"].item() == pytest.approx(expected, abs=1e-5)
