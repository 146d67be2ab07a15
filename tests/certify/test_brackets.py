"""Certified bounds and smallest perturbations, against brute force and closed forms."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import codim
from codim.analysis.curves import radius_curve
from codim.certify.radius import Radius
from codim.certify.relu_bound import margin_bounds, robust_loss
from codim.datasets.synthetic import spheres
from codim.papers.geometry.checks.datasets import rotated_circles, staggered_planes
from codim.papers.geometry.checks.networks import rescaled_network
from codim.papers.geometry.synthetic.measures import circles_cover
from codim.runtime import seeded_torch

NORMS = st.sampled_from([2, math.inf])
GRID = torch.cartesian_prod(*[torch.linspace(-1, 1, 101, dtype=torch.float64)] * 2)


def problem(seed, classes):
    torch.manual_seed(seed)
    model, x = codim.shallow_network(2, 12, classes).double(), torch.randn(6, 2, dtype=torch.float64)
    return model, x, torch.from_numpy(codim.predict(model, x))


def leads(model, points, label):
    logits = model(points)
    return (logits[:, [label]] - logits)[:, torch.arange(logits.shape[1]) != label]


@given(st.integers(0, 999), st.integers(2, 4), NORMS, st.floats(0.01, 2))
def test_the_bound_is_sound(seed, classes, norm, eps):
    model, x, y = problem(seed, classes)
    ball = eps * GRID[torch.linalg.vector_norm(GRID, norm, dim=1) <= 1]
    least = torch.stack([leads(model, point + ball, label).amin(0) for point, label in zip(x, y, strict=True)])
    assert (margin_bounds(model, x, y, eps, norm) <= least + 1e-12).all()


@given(st.integers(0, 999), NORMS)
def test_the_bound_is_exact_where_no_unit_is_unstable(seed, norm):
    model, x, y = problem(seed, 2)
    eps = 0.9 * (model[0](x).abs() / model[0].weight.abs().sum(1)).min().item()
    worst = codim.fgsm(model, x, y, eps, norm)
    least = torch.cat([leads(model, point[None], label) for point, label in zip(worst, y, strict=True)])
    torch.testing.assert_close(margin_bounds(model, x, y, eps, norm), least)


def test_the_robust_loss_starts_at_the_cross_entropy_and_trains_a_certificate():
    model, x, y = problem(0, 3)
    torch.testing.assert_close(
        robust_loss(model, x, y, 0.0, eps=1, norm="inf"), nn.functional.cross_entropy(model(x), y)
    )
    data, model = spheres(1, 1, 100), problem(0, 2)[0]
    recipe = codim.Recipe(learning_rate=0.05, epochs=100, ramp=0.5)
    codim.train(model, data.x_train, data.y_train, recipe, loss=lambda *batch: robust_loss(*batch, eps=0.4, norm="inf"))
    assert np.mean(codim.radius_bracket(model, data.x_test, data.y_test, "inf").lower > 0.4) > 0.9


@pytest.mark.parametrize("norm", [2, math.inf])
@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 3), (2, 4), (3, 1)])
def test_brackets_hold_the_radius_that_a_grid_finds(seed, classes, norm):
    model, x, y = problem(seed, classes)
    found = codim.radius_bracket(model, x, y, norm, others=4 * GRID[::50])
    fooled = np.isfinite(found.upper)
    assert (codim.predict(model, found.witness[fooled]) != y.numpy()[fooled]).all()
    np.testing.assert_allclose(np.linalg.norm(found.witness - x.numpy(), norm, axis=1)[fooled], found.upper[fooled])
    looseness = []
    for point, label, lower, upper in zip(x, y, found.lower, found.upper, strict=True):
        offsets = 3 * GRID[codim.predict(model, point + 3 * GRID) != label.item()]
        radius = np.linalg.norm(offsets, norm, axis=1).min(initial=math.inf)
        assert lower <= min(radius, upper)
        if radius < math.inf:
            looseness.append(upper / radius)
    # The search is local, so a point can end at a farther part of the boundary.
    assert np.median(looseness or [1]) < 1.02
    assert np.isfinite(looseness).all()


def test_a_linear_boundary_closes_the_bracket_and_a_flat_region_does_not_stop_it():
    model = codim.shallow_network(2, 1)
    for bias, lower in ((50.0, 2.0), (-1.5, None)):  # the unit is on everywhere, or off around the point
        values = [[[0.6, 0.8]], [bias], [[0.0], [1.0]], [0.0, -bias - 2]]
        model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, values), strict=True)))
        found = codim.radius_bracket(model, np.zeros((2, 2)), [0, 1], others=[[3.0, 4.0]])
        np.testing.assert_allclose(found.upper, [2, 0], atol=1e-3)
        assert found.lower[0] == pytest.approx(lower, abs=1e-4) if lower else 1.5 <= found.lower[0] <= 2
        assert found.lower[1] == 0


def test_ties_and_failures_do_not_count_as_robust():
    found = Radius.between(np.array([0, 1, 0, np.inf]), np.array([0, 1, np.inf, np.inf]), np.zeros((4, 1)))
    assert found.status.tolist() == ["misclassified", "ok", "open", "unreachable"]
    curve = radius_curve(found, [0, 0.5, 1], "exact")
    assert curve["accuracy"].tolist() == [0.5, 0.5, 0.25]


def test_staggered_grids_fail_at_theorem_4s_threshold():
    data = staggered_planes(3, 1.0)
    found = codim.exact_radius(codim.NearestNeighbor(data.x_train, data.y_train), data.x_test[::9], data.y_test[::9])
    assert np.median(found.radius) == pytest.approx(0.75, abs=1e-5)


def test_the_circles_cover_against_a_dense_sample():
    data = spheres(1, 1, 30)
    x, y = codim.Circles().sample(20000)
    dense = max(codim.cover_radius(data.x_train[data.y_train == label], x[y == label]) for label in (0, 1))
    assert circles_cover(data) == pytest.approx(dense, abs=2e-3)


def test_rotating_keeps_distances_and_uses_every_coordinate():
    plain, rotated = spheres(1, 9, 20), rotated_circles(9, 20)
    np.testing.assert_allclose(rotated.x_train @ rotated.x_test.T, plain.x_train @ plain.x_test.T, atol=1e-5)
    assert rotated.x_train.all()


def test_zeroing_off_manifold_weights_before_training_is_zeroing_them_after():
    data, weights = spheres(1, 9, 20), []
    for scale in (0.0, 1.0):
        with seeded_torch(0):
            model = rescaled_network(10, 8, scale, first_column=2)
        codim.train(model, data.x_train, data.y_train, codim.Recipe(epochs=5))
        weights.append(model[0].weight.detach())
    assert torch.equal(weights[0], weights[1] * (torch.arange(10) < 2))
