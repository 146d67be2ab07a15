"""Theorems 5, 6 and 9 and Equations 7, 12 and 13, against Monte Carlo volumes and mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from codim.geometry import volumes
from codim.geometry.manifolds import Planes


def box(half_sides, count=200_000):
    """Uniform points in a centred box, and its volume."""
    half_sides = np.array(half_sides, float)
    points = np.random.default_rng(0).uniform(-half_sides, half_sides, (count, len(half_sides)))
    return points, np.prod(2 * half_sides)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(1, 5000), st.integers(1, 5000), st.floats(1e-9, 1))
def test_the_printed_formulas_in_high_precision(k, codim, eps):
    d = k + codim
    with mp.workdps(60):
        e, half = mp.mpf(eps), mp.mpf(1) / 2
        ratio = mp.pi ** (k * half) * mp.gamma(codim * half + 1) / mp.gamma(d * half + 1)
        shell = (1 + e) ** d - (1 - e) ** d
        pairs = [
            (
                volumes.log_covered_share(k, codim, eps, samples=450, log_volume=3),
                ratio * e**k * 450 / mp.e**3,
            ),
            (volumes.log_grid_covered_share(k, codim), ratio * (mp.sqrt(k) / 2) ** k),
            (volumes.log_tube_cover_size(k, codim, 20), mp.mpf(20) ** k / ratio),
            (volumes.log_sphere_tube_volume(d, eps), mp.pi ** (d * half) * shell / mp.gamma(1 + d * half)),
            (volumes.log_sphere_covered_share(d, eps, 1e12), 10**12 * e**d / shell),
        ]
        for found, expected in pairs:
            assert found == pytest.approx(float(mp.log(expected)), abs=1e-9)


@pytest.mark.parametrize("codim", [1, 2, 4])
def test_theorem_5_is_exact_for_disjoint_balls_on_a_circle(codim):
    points, _ = box([1.5, 1.5] + [0.5] * (codim - 1))
    tube = np.hypot(np.hypot(*points[:, :2].T) - 1, np.linalg.norm(points[:, 2:], axis=1)) <= 0.5
    samples = np.pad([[1, 0], [0, 1], [-1, 0], [0, -1]], ((0, 0), (0, codim - 1)))
    share = np.mean(KDTree(samples).query(points[tube])[0] <= 0.5)
    bound = volumes.log_covered_share(1, codim, 0.5, samples=4, log_volume=math.log(2 * math.pi), medial_reach=1)
    assert share == pytest.approx(math.exp(bound), rel=0.02)


def test_theorem_5_fails_slightly_on_a_surface_of_genus_2():
    # The surface is 1 away from a flat disc with two holes. Its medial reach is 1, as the holes' radius is 2.
    outer, hole, offset = 4.3, 2.0, 2.1
    plane, area = box([outer + 2] * 2, 1_000_000)
    from_hole = np.hypot(np.abs(plane[:, 0]) - offset, plane[:, 1])
    from_disc = np.maximum(np.maximum(np.hypot(*plane.T) - outer, hole - from_hole), 0)
    tube_volume = area * np.mean(2 * np.sqrt(np.maximum(4 - from_disc**2, 0)))
    # Two faces and three half-tori, the latter by Pappus's theorem.
    surface = 2 * math.pi * (outer**2 - 2 * hole**2)
    surface += 2 * math.pi**2 * ((outer + 2 / math.pi) + 2 * (hole - 2 / math.pi))
    bound = volumes.log_covered_share(2, 1, 1, samples=1, log_volume=math.log(surface), medial_reach=1)
    share = 4 / 3 * math.pi / tube_volume
    assert share / math.exp(bound) == pytest.approx(1.02, abs=0.003)
    # Weyl's tube formula accounts for the shortfall, with Euler characteristic −2.
    assert tube_volume == pytest.approx(2 * surface - 8 * math.pi / 3, rel=0.003)


@pytest.mark.parametrize("codim", [2, 4, 6])
def test_equation_7_bounds_a_real_grid_and_theorem_6_its_tube(codim):
    half_side = 4 * math.sqrt(2) - 1e-9  # eight whole cells a side
    x, y = Planes(codim, half_side=half_side).grid(1.0)
    assert math.exp(volumes.log_grid_size(2, 2 * half_side, 1)) == pytest.approx(np.sum(y == 0))
    points, volume = box([half_side + 1] * 2 + [1] * codim, 100_000)
    tube = np.linalg.norm(np.maximum(np.abs(points) - ([half_side] * 2 + [0] * codim), 0), axis=1) <= 1
    share = np.mean(KDTree(x[y == 0]).query(points[tube])[0] <= 1)
    assert 0.6 < share / math.exp(volumes.log_grid_covered_share(2, codim)) < 1
    balls = volume * tube.mean() / math.exp(volumes.log_ball_volume(2 + codim))
    assert 0.7 < math.exp(volumes.log_tube_cover_size(2, codim, 2 * half_side)) / balls < 1


@pytest.mark.parametrize("d", [2, 3, 5])
def test_equations_12_and_13_count_the_ambient_dimension(d):
    points, volume = box([1.5] * d)
    tube = np.abs(np.linalg.norm(points, axis=1) - 1) <= 0.5
    assert volume * tube.mean() == pytest.approx(math.exp(volumes.log_sphere_tube_volume(d, 0.5)), rel=0.02)
    share = np.mean(KDTree(np.vstack([np.eye(d), -np.eye(d)])).query(points[tube])[0] <= 0.5)
    assert share == pytest.approx(math.exp(volumes.log_sphere_covered_share(d, 0.5, 2 * d)), rel=0.08)


@pytest.mark.parametrize(("d", "eps"), [(2, 0.9), (2, 1.3), (3, 2), (3, 4)])
def test_theorem_9_is_the_score_of_the_decision_axis(d, eps):
    points, _ = box([3 + eps] * d)
    lengths = np.linalg.norm(points, axis=1)
    inner, outer = np.abs(lengths - 1) <= eps, np.abs(lengths - 3) <= eps
    labels = np.where(inner & outer, np.random.default_rng(1).random(len(points)) < 0.5, outer)
    score = np.mean((labels == (lengths > 2))[inner | outer])
    assert score == pytest.approx(volumes.best_accuracy_on_spheres(d, eps), abs=0.004)


def test_theorem_9_in_high_dimension():
    with mp.workdps(40):
        inner, outer, eps = mp.mpf(1), mp.mpf(1.0001), mp.mpf(0.0001)
        overlap = (inner + eps) ** 10_000 - (outer - eps) ** 10_000
        union = (outer + eps) ** 10_000 - (inner - eps) ** 10_000
    found = volumes.best_accuracy_on_spheres(10_000, 0.0001, (1, 1.0001))
    assert found == pytest.approx(float(1 - overlap / union / 2), rel=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: volumes.log_covered_share(1, 1, 2, samples=1, log_volume=0, medial_reach=1), "medial reach"),
        (lambda: volumes.log_covered_share(1, 1, 1, samples=0, log_volume=0), "samples"),
        (lambda: volumes.log_covered_share(1, 1, 1, samples=1, log_volume=math.inf), "log_volume"),
        (lambda: volumes.log_grid_covered_share(2, 0), "codim"),
        (lambda: volumes.log_tube_cover_size(2, 1, -1), "side"),
        (lambda: volumes.log_sphere_tube_volume(3, 1.1), "eps"),
        (lambda: volumes.best_accuracy(1, 0), "log_union"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
