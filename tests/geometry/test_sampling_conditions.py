"""Theorems 3, 4, 11 and 12, against 1-NN on staggered covers."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from codim.analysis.convergence import boundary_convergence
from codim.geometry.decision_axis import axis_crossings, distance_to
from codim.geometry.manifolds import Planes
from codim.geometry.sampling_conditions import (
    ball_learner_cover,
    flat_ball_learner_cover,
    flat_nearest_neighbor_cover,
    log_sample_ratio,
    nearest_neighbor_cover,
)

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)


def gaps(query, own, other, p=2):
    """The query's distances to the nearest sample of its own class and of the other."""
    return [(np.abs(np.subtract(points, query)) ** p).sum(axis=1).min() ** (1 / p) for points in (own, other)]


@pytest.mark.parametrize("factor", [0.99, 1.01])
@pytest.mark.parametrize(("eps", "noise"), [(0.2, 0), (0.7, 0), (0.3, 0.5), (0.8, 0.1)])
def test_theorems_3_and_11_are_tight_on_lines_under_l1(eps, noise, factor):
    cover = factor * nearest_neighbor_cover(1, eps, noise=noise, norm=1)
    own, other = gaps([0, eps], [[-cover, 0], [cover, 0]], [[0, 2 - noise]], p=1)
    assert (own < other) == (factor < 1)
    cover = factor * ball_learner_cover(1, eps, norm=1)
    assert (gaps([0, eps], [[-cover, 0], [cover, 0]], [[0, 2]], p=1)[0] < 1) == (factor < 1)


@seeded
@given(st.sampled_from([1, 1.5, 2, 4]), st.floats(0, 0.8), st.floats(0, 0.3), st.integers(0, 1000))
def test_noisy_covers_inside_the_condition_classify_the_tube(p, eps, noise, seed):
    generator = np.random.default_rng(seed)
    cover = nearest_neighbor_cover(1, eps, noise=noise, norm=p)
    noise = min(noise, cover / 2)
    own = np.arange(-40, 41) * 2 * (cover**p - noise**p) ** (1 / p)
    own = np.column_stack([own, generator.uniform(-noise, noise, len(own))])
    other = np.column_stack([np.linspace(-3, 3, 200), np.full(200, 2 - noise)])
    queries = generator.uniform((-3, -eps), (3, eps), (300, 2))
    assert (distance_to(own, p)(queries) <= distance_to(other, p)(queries) + 1e-12).all()


def test_theorem_3_fails_below_p_1():
    cover = 0.9 * nearest_neighbor_cover(1, 0.5)
    own, other = gaps([0, 0.5], [[-cover, 0], [cover, 0]], [[0, 2]], p=0.5)
    assert own > other


def test_theorem_3_fails_if_1nn_measures_in_another_norm():
    corner = 0.9 * nearest_neighbor_cover(1, 0.5, norm="inf")  # of an L∞ cover's cell on a 3-flat
    own, other = gaps([0, 0, 0, 0.5], [[corner, corner, corner, 0]], [[0, 0, 0, 2]], p=2)
    assert own > other


@pytest.mark.parametrize("factor", [0.99, 1.01])
@pytest.mark.parametrize(("dimension", "gap", "eps"), [(1, 2, 0.3), (2, 2, 0.75), (3, 3, 0.9)])
def test_theorem_4_is_tight_on_staggered_grids(dimension, gap, eps, factor):
    planes = Planes(codim=3, dimension=dimension, half_side=5, gap=gap)

    def worst(cover):
        x, y = planes.grid(cover, staggered=True)
        centres, labels = planes.cell_centres(cover)
        queries = centres[labels == 0].astype(float)
        queries[:, -1] = eps
        return [cdist(queries, x[y == label]).min(axis=1) for label in (0, 1)]

    own, other = worst(factor * flat_nearest_neighbor_cover(gap / 2, eps))
    assert (own < other).all() == (factor < 1)
    own, _ = worst(factor * flat_ball_learner_cover(gap / 2, eps))
    assert (own < gap / 2).all() == (factor < 1)


def test_theorem_4_fails_beyond_a_flats_edge():
    # The flats end at x₁ = 0, and a δ-cover may stop δ short of that.
    cover = 0.95 * flat_ball_learner_cover(1, 0.5)
    assert math.dist([0.5, 0], [-cover, 0]) > 1
    cover = 0.95 * flat_nearest_neighbor_cover(1, 0.5)
    own, other = gaps([0.3, 0.4], [[-cover, 0]], [[0, 2]])
    assert own > other


def test_the_sample_ratio_counts_grid_points_on_large_flats():
    planes = Planes(half_side=150)
    ball, neighbor = (
        len(planes.grid(condition(1, 0.5))[0]) for condition in (flat_ball_learner_cover, flat_nearest_neighbor_cover)
    )
    assert ball / neighbor == pytest.approx(math.exp(log_sample_ratio(2, 1, 0.5)), rel=0.02)


@seeded
@given(st.integers(1, 10_000), st.floats(0, 1, exclude_max=True))
def test_the_sample_ratio_lies_between_equation_1_and_its_square(k, eps):
    assert 0.5 - 1e-12 <= log_sample_ratio(k, 1, eps) / (k * math.log(2)) <= 1 + 1e-12


def test_the_boundary_approaches_the_axis_quadratically():
    table = boundary_convergence(covers=(0.8, 0.4, 0.2), probes=600)
    # Equating the distances to the nearest sample and to one δ along the other class gives these limits.
    limits = {"planes": lambda cover: cover**2 / 4, "circles": lambda cover: 2 * cover**2 / (4 + cover**2)}
    for row in table.itertuples():
        assert 0.8 < row.max_distance / limits[row.dataset](row.cover) <= 1 + 1e-4


def test_no_boundary_point_meets_theorem_12s_hypothesis_yet_its_formula_holds_on_planes():
    planes, cover = Planes(codim=2), 0.5
    starts = planes.sample(200)[0][:200].astype(float)
    starts[:, 2] = np.linspace(0, 2, 200)
    z = axis_crossings(*planes.grid(cover, staggered=True), starts, np.add(starts, [0, 0, 0, 2]))
    nearer, farther = np.sort([np.hypot(z[:, 2], z[:, 3] - height) for height in (0, 2)], axis=0)
    assert (farther >= 1).all()
    spread = farther**2 - nearer**2
    assert (np.abs(z[:, 3] - 1) <= (cover**2 + spread + 2 * cover * farther) / (1 + spread) * farther).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nearest_neighbor_cover(1, 1), "eps"),
        (lambda: nearest_neighbor_cover(1, math.nan), "eps"),
        (lambda: nearest_neighbor_cover(1, 0.5, norm=0.5), "triangle"),
        (lambda: nearest_neighbor_cover(1, 0, noise=1), "noise"),
        (lambda: nearest_neighbor_cover(1, 0.9, noise=0.5), "no cover"),
        (lambda: ball_learner_cover(0, 0), "reach"),
        (lambda: flat_ball_learner_cover(1, -0.1), "eps"),
        (lambda: log_sample_ratio(0, 1, 0.5), "dimension"),
        (lambda: boundary_convergence(covers=[0]), "cover"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
