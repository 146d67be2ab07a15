"""Theorem 1, against decision axes found numerically."""

import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from codim.geometry.decision_axis import axis_crossings, decision_axis, reach
from codim.geometry.linf_axis import distance_to_linf_axis, pole_distance
from codim.geometry.manifolds import Spheres


def inner_points(d, count, seed=0):
    return Spheres(d - 1).sample(count, seed)[0][:count].astype(float)


@pytest.fixture(scope="module")
def dense_circles():
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    unit = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.concatenate([unit, 3 * unit]), np.repeat([0, 1], len(unit))


def test_delta_counts_the_ambient_dimension(dense_circles):
    found = axis_crossings(*dense_circles, [[0, 1]], [[0, 3]], "inf")[0, 1] - 1
    assert found == pytest.approx(pole_distance(2), abs=2e-3)
    # Read as the theorem states it, a circle has d = 1, and Δ would be 1.
    assert abs(found - (-2 + math.sqrt(28 + 8)) / 4) > 0.07


@pytest.mark.parametrize("radii", [(1, 3), (1, 1.3), (5, 5 + 1e-9)])
@pytest.mark.parametrize("d", [2, 7, 10_000])
def test_delta_puts_the_cubes_corner_on_the_outer_sphere(d, radii):
    with mp.workdps(50):
        inner, outer = map(mp.mpf, radii)
        root = mp.findroot(lambda t: (d - 1) * t**2 + (inner + 2 * t) ** 2 - outer**2, 1, maxsteps=200)
    assert pole_distance(d, radii) == pytest.approx(float(root), rel=1e-12, abs=0)


def test_distances_match_a_traced_axis(dense_circles):
    x = np.abs(np.vstack([inner_points(2, 12), [0, 1]]))
    crossings = axis_crossings(*dense_circles, x, 3 * x, "inf")
    radial = np.linalg.norm(crossings - x, axis=1)
    np.testing.assert_allclose(distance_to_linf_axis(x, radial=True), radial, atol=3e-3)
    axis = np.concatenate(decision_axis(*dense_circles, "inf", window=(0, 2.1, 0, 2.1), resolution=80))
    np.testing.assert_allclose(distance_to_linf_axis(x), cdist(x, axis).min(axis=1), atol=3e-3)


@settings(derandomize=True, deadline=None, max_examples=10, database=None)
@given(st.integers(2, 12), st.sampled_from([1.1, 3.0, 8.0]), st.integers(0, 1000))
def test_a_general_optimiser_finds_nothing_nearer(d, outer, seed):
    x = np.abs(inner_points(d, 1, seed)[0])
    # A centre c and half-side t whose cube stays off the inner sphere and reaches the outer one.
    constraints = [
        {"type": "ineq", "fun": lambda v: np.sum(np.maximum(v[:-1] - v[-1], 0) ** 2) - 1},
        {"type": "ineq", "fun": lambda v: np.sum((v[:-1] + v[-1]) ** 2) / outer**2 - 1},
    ]
    found = []
    for push in [x, x**20, *np.random.default_rng(seed).random((2, d)) ** 3]:
        start = np.append(x + outer * push / np.linalg.norm(push), 0)
        result = minimize(
            lambda v: np.sum((v[:-1] - x) ** 2),
            start,
            method="SLSQP",
            bounds=[(0, None)] * (d + 1),
            constraints=constraints,
            tol=1e-9,
        )
        found += [math.sqrt(result.fun)] * bool(result.success)
    assert distance_to_linf_axis([x], (1, outer))[0] == pytest.approx(min(found), rel=1e-4)


@pytest.mark.parametrize("d", [2, 100, 10_000])
def test_delta_is_the_poles_radial_distance_and_not_quite_its_least(d):
    pole = -np.eye(1, d, d - 1)
    assert distance_to_linf_axis(pole, radial=True)[0] == pytest.approx(pole_distance(d))
    assert 0.98 < distance_to_linf_axis(pole)[0] / pole_distance(d) < 1 - 1e-6


def test_only_rare_points_come_near_the_axis():
    x = inner_points(10_000, 4)
    assert pole_distance(10_000) == pytest.approx(math.sqrt(8 / 10_000), rel=0.01)
    np.testing.assert_allclose(distance_to_linf_axis(x, radial=True), 0.86, atol=0.01)
    np.testing.assert_allclose(distance_to_linf_axis(x), 0.81, atol=0.01)


def test_the_linf_reach_lies_along_a_diagonal(dense_circles):
    assert reach(*dense_circles, "inf") == pytest.approx(1 / math.sqrt(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pole_distance(1), "ambient_dimension"),
        (lambda: pole_distance(2.5), "ambient_dimension"),
        (lambda: pole_distance(3, (3, 1)), "radii"),
        (lambda: distance_to_linf_axis([[0, 2]]), "inner sphere"),
        (lambda: distance_to_linf_axis([0, 1]), "shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
