"""The decision axis, reach and cover radius of samples, against brute force and closed forms."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from codim.geometry.decision_axis import axis_crossings, cover_radius, decision_axis, reach, tube_boundary
from codim.geometry.manifolds import Circles, Planes

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)
norms = st.sampled_from([1, 1.5, 2, 3, math.inf])


def class_distances(points, x, y, p):
    pairs = cdist(points, x, "minkowski", p=p)
    return np.sort([pairs[:, y == label].min(axis=1) for label in np.unique(y)], axis=0)


@seeded
@given(norms, st.sampled_from([1, 2, 5, 40]), st.integers(2, 4), st.integers(0, 1000))
def test_reach_cover_and_crossings_match_brute_force(p, d, classes, seed):
    x, probes = np.random.default_rng(seed).standard_normal((2, 30, d))
    y = np.arange(30) % classes
    assert reach(x, y, p) == pytest.approx(class_distances(x, x, y, p)[1].min() / 2)
    assert cover_radius(x, probes, p) == pytest.approx(class_distances(probes, x, y, p)[0].max())
    nearest, second, *_ = class_distances(axis_crossings(x, y, x[:-1], x[1:], p), x, y, p)
    np.testing.assert_allclose(nearest, second, atol=1e-9)


@seeded
@given(norms, st.integers(2, 4), st.integers(0, 1000))
def test_the_traced_axis_is_equally_far_from_two_classes(p, classes, seed):
    x, y = np.random.default_rng(seed).random((8, 2)), np.arange(8) % classes
    axis = np.concatenate(decision_axis(x, y, p, window=(0, 1, 0, 1), resolution=51))
    nearest, second, *_ = class_distances(axis, x, y, p)
    assert (second - nearest).max() <= 0.02
    assert nearest.min() >= reach(x, y, p) - 0.02


def test_concentric_circles_have_the_middle_circle_as_their_axis():
    x, y = Circles().sample(1000)
    (axis,) = decision_axis(x, y, resolution=60)
    np.testing.assert_allclose(np.linalg.norm(axis, axis=1), 2, atol=5e-3)
    np.testing.assert_array_equal(axis[0], axis[-1])


def test_three_classes_meet_at_the_circumcentre():
    lines = decision_axis([[0, 0], [2, 0], [0, 2]], ["a", "b", "c"], window=(-1, 3, -1, 3), resolution=80)
    assert len(lines) == 3
    assert all(np.linalg.norm(line[[0, -1]] - 1, axis=1).min() < 0.15 for line in lines)


@pytest.mark.parametrize("p", [1, 2, math.inf])
def test_a_points_tube_is_its_ball(p):
    (edge,) = tube_boundary([[0, 0]], 0.8, p, window=(-1, 1, -1, 1), resolution=60)
    np.testing.assert_allclose(np.linalg.norm(edge, p, axis=1), 0.8, atol=0.01)


@pytest.mark.parametrize("codim", [1, 100])
def test_the_planes_grid_has_its_stated_cover_and_reach(codim):
    planes = Planes(codim)
    x, y = planes.grid(0.5)
    assert cover_radius(x, planes.cell_centres(0.5)[0]) == pytest.approx(0.5, rel=1e-5)
    assert cover_radius(x, planes.sample(500)[0]) < 0.5
    assert reach(x, y) == reach(x, y, "inf") == 1


def test_one_point_under_two_labels_has_no_reach():
    assert reach([[1, 2], [1, 2], [5, 5]], [0, 1, 1]) == 0


def test_memory_is_linear():
    x, y = Planes().sample(10_000)
    tracemalloc.start()
    reach(x, y, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reach([[0], [1]], [0, 0]), "two classes"),
        (lambda: reach([[0], [1]], [0]), "one label"),
        (lambda: reach([[0], [math.nan]], [0, 1]), "NaN"),
        (lambda: reach([[0], [1]], [0, 1], 0.5), "norm"),
        (lambda: cover_radius(np.empty((0, 2)), [[0, 0]]), "empty"),
        (lambda: cover_radius([[0, 0]], [[0, 0, 0]]), "coordinates"),
        (lambda: decision_axis(np.eye(3), [0, 1, 1]), r"\(n, 2\)"),
        (lambda: decision_axis(np.eye(2), [0, 1], window=(1, 0, 0, 1)), "window"),
        (lambda: axis_crossings([[0], [4]], [0, 1], [[0]], [[1]]), "same class"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
