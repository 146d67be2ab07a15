"""Section 7.1 and Theorem 7, against constructed polygons and polytopes."""

import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from codim.geometry.linear_regions import log_linear_regions, minimal_polygon, segment_bound

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)


def inradius(vertices):
    return -ConvexHull(vertices).equations[:, -1].max()


@seeded
@given(st.floats(1.01, 10), st.floats(0, 0.999))
@example(2.0, 0.0)  # A triangle fits exactly, so it touches both circles.
def test_the_polygon_separates_the_tubes_and_fewer_sides_cannot(outer, share):
    eps = share * (outer - 1) / 2
    vertices = minimal_polygon(eps, (1, outer))
    assert inradius(vertices) > 1 + eps
    assert np.linalg.norm(vertices, axis=1).max() < outer - eps
    # Of the polygons inside a circle, the regular one has the largest inradius.
    assert (outer - eps) * math.cos(math.pi / (len(vertices) - 1)) <= (1 + eps) * (1 + 1e-12)
    assert len(vertices) - 1 - 1e-9 <= segment_bound(eps, (1, outer)) < len(vertices)


def test_the_segment_bound_diverges_and_the_misprinted_one_does_not():
    eps = 1 - 1e-12
    with mp.workdps(40):
        expected = mp.pi / mp.acos((1 + mp.mpf(eps)) / (3 - mp.mpf(eps)))
    assert segment_bound(eps) == pytest.approx(float(expected), rel=1e-12)
    assert math.pi / math.acos((1 + eps) / (3 + eps)) < 3.001


@pytest.mark.parametrize("d", [2, 3, 50, 10_000])
@pytest.mark.parametrize("slack", [1e-4, 0.3, 1.0])
def test_equation_10_as_printed_follows_from_counting_caps(d, slack):
    with mp.workdps(30):
        tau, half = mp.mpf(slack), mp.mpf(1) / 2
        printed = 2 * mp.sqrt(mp.pi) * mp.gamma((d + 1) * half) / mp.gamma(d * half)
        printed *= (2 / (4 * tau)) ** ((d - 1) * half)
        # Seen from the centre, a facet lies within a cap of angle arccos((2 − τ)/(2 + τ)).
        cap = mp.betainc((d - 1) * half, half, 0, 1 - ((2 - tau) / (2 + tau)) ** 2, regularized=True) / 2
        assert log_linear_regions(d, slack) == pytest.approx(float(mp.log(printed)), abs=1e-9)
        assert printed <= 1 / cap


@pytest.mark.parametrize(("d", "count"), [(2, 40), (3, 300), (4, 1500)])
def test_real_polytopes_have_at_least_that_many_facets(d, count):
    normals = np.random.default_rng(0).standard_normal((count, d))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    # By polarity, the polytope with these facet normals has this ratio of inradius to circumradius.
    ratio = inradius(normals)
    assert count >= math.exp(log_linear_regions(d, 2 * (1 - ratio) / (1 + ratio))) > 5


def test_a_valid_boundary_can_be_shorter_than_theorem_7s_proof_assumes():
    slack = 0.5
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    vertices = 1.6 * np.column_stack([np.cos(angles), np.sin(angles)])
    assert inradius(vertices) > 2 - slack
    assert 2 * math.pi * (2 - slack) < ConvexHull(vertices).area < 2 * math.pi * 2


def test_theorem_7_is_tight_in_the_plane_and_grows_only_for_small_slack():
    assert math.exp(log_linear_regions(2, 1e-6)) == pytest.approx(segment_bound(1 - 1e-6), rel=1e-5)
    assert log_linear_regions(1000, 0.6) < 0 < 100 < log_linear_regions(1000, 0.4)
    assert log_linear_regions(2, 0) == math.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: segment_bound(1), "eps"),
        (lambda: minimal_polygon(0, (1, 1)), "radii"),
        (lambda: log_linear_regions(3, 1.1), "slack"),
        (lambda: log_linear_regions(1, 0.1), "ambient_dimension"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
