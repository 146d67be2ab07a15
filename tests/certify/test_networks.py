"""`exact_radius` and `radius_bracket` on torch models, against closed forms and each other."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from wong_kolter import certified_radius

import codim

NORMS = pytest.mark.parametrize("norm", [2, math.inf])


def problem(inputs=6, classes=3, count=12, seed=0):
    torch.manual_seed(seed)
    model, x = codim.shallow_network(inputs, 10, classes), torch.rand(count, inputs)
    model[2].bias.data -= model(x).detach().mean(0)
    return model, x, codim.predict(model, x)


def assert_witnessed(model, x, y, found, norm, slack=1e-3):
    """One at a time too, since rounding changes with the batch."""
    rows = np.flatnonzero(np.isfinite(found.upper))
    assert len(rows) and (found.lower <= found.upper).all()
    assert (codim.predict(model, found.witness[rows]) != y[rows]).all()
    assert all(codim.predict(model, found.witness[[row]]) != y[row] for row in rows)
    distances = np.linalg.norm((found.witness - x.double().numpy()).reshape(len(x), -1), norm, axis=1)
    np.testing.assert_allclose(distances[rows], found.upper[rows], rtol=slack, atol=1e-5)


@NORMS
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_linear_models_closed_form(norm, outputs):
    torch.manual_seed(0)
    model, x = nn.Linear(5, outputs), torch.randn(30, 5)
    y, (w, b) = codim.predict(model, x), (each.detach().double().numpy() for each in model.parameters())
    w, b = (w[0], b[0]) if outputs == 1 else (w[1] - w[0], b[1] - b[0])
    for fixed, free in ((None, w), ([0, 3], w[[1, 2, 4]])):
        found = codim.exact_radius(model, x, y, norm, fixed=fixed)
        expected = np.abs(x.double().numpy() @ w + b) / np.linalg.norm(free, 2 if norm == 2 else 1)
        np.testing.assert_allclose(found.radius, expected, rtol=1e-6)
        assert_witnessed(model, x, y, found, norm)


@NORMS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("limits", [{}, {"bounds": (0, 1)}, {"bounds": (-np.arange(6), 1), "fixed": np.arange(6) == 2}])
def test_a_networks_witnesses_fool_the_model_itself_and_keep_to_the_threat(limits, dtype, norm):
    model, x, y = problem()
    y[0] = (y[0] + 1) % 3
    found = codim.exact_radius(model.to(dtype), x, y, norm, **limits)
    assert found.status[0] == "misclassified" and found.exact.all()
    assert_witnessed(model, x, y, found, norm)
    low, high = limits.get("bounds", (-np.inf, np.inf))
    assert not ((found.witness < low) | (found.witness > high)).any()
    if "fixed" in limits:
        assert (found.witness[:, 2] == x[:, 2].numpy())[np.isfinite(found.upper)].all()


@NORMS
@pytest.mark.parametrize("effort", [0, 1])
def test_the_radius_lies_between_wong_and_kolters_bound_and_the_attacks(norm, effort):
    model, x, y = problem(20)
    found = codim.radius_bracket(model.double(), x, y, norm, effort=effort)
    floor = certified_radius(model, x.double(), torch.from_numpy(y), norm, torch.full((len(x),), 8.0).double())
    assert (floor.numpy() <= found.lower * (1 + 1e-6)).all()
    assert (found.lower <= codim.worst_case(model, x, y, [0.1, 1], norm, effort=0.2).distance).all()
    assert found.exact.all() if effort else (found.status[found.upper > 1.00001 * found.lower] == "open").all()


class Normalising(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network(((x - 3) / 10).flatten(1)).log_softmax(1)


def test_a_normalisation_scales_the_radius():
    model, x, y = problem()
    images = (10 * x + 3).view(-1, 2, 3)
    found = codim.exact_radius(Normalising(model), images, y)
    np.testing.assert_allclose(found.radius, 10 * codim.exact_radius(model, x, y).radius, rtol=1e-3)
    assert_witnessed(Normalising(model), images, y, found, 2)


@NORMS
def test_a_deeper_network_gets_a_bracket_and_no_exact_radius(norm):
    model, x, y = problem()
    deeper = nn.Sequential(model[0], nn.ReLU(), nn.Linear(10, 10), nn.ReLU(), model[2])
    deeper[2].weight.data, deeper[2].bias.data = torch.eye(10), torch.zeros(10)  # the same function
    with pytest.raises(TypeError, match="radius_bracket"):
        codim.exact_radius(deeper, x, y, norm)
    limits = {"bounds": (0, 1), "fixed": [1]}
    found, exact = codim.radius_bracket(deeper, x, y, norm, **limits), codim.exact_radius(model, x, y, norm, **limits)
    assert (found.lower == 0).all() and set(found.status) == {"open"} and np.isnan(found.radius).all()
    assert (found.upper >= exact.radius - 1e-5).all() and np.median(found.upper / exact.radius) < 1.1
    assert not (found.witness[:, 1] != x[:, 1].numpy())[np.isfinite(found.upper)].any()


def test_a_tie_is_near_an_error_and_a_constant_model_is_not():
    model, x = nn.Linear(2, 2, bias=False), np.zeros((1, 2), np.float32)
    model.weight.data = torch.eye(2)
    found = codim.exact_radius(model, x, [0])
    assert found.lower == 0 and found.upper < 1e-6 and codim.predict(model, found.witness) == 1
    model.weight.data *= 0
    assert codim.radius_bracket(model, x, [0]).upper == np.inf


def test_half_precision_has_witnesses_and_says_that_its_ends_are_apart():
    model, x, y = problem()
    model, x = model.bfloat16(), x.bfloat16()
    y = codim.predict(model, x)
    found = codim.exact_radius(model, x, y)
    assert_witnessed(model, x, y, found, 2, slack=1e-9)
    assert "ok" not in found.status


def test_nearest_neighbours_heed_fixed_features():
    neighbors = codim.NearestNeighbor([[0, 0], [2, 2]], [0, 1])
    assert codim.radius_bracket(neighbors, [[0.0, 0.0]], [0], fixed=[0]).radius == pytest.approx(2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [7] * 12}, "label 7"),
        ({"fixed": [6]}, "fixed must"),
        ({"fixed": [0, 0, 1, 1, 0, 0]}, "mask of 0 and 1"),
        ({"bounds": (0, 0.5)}, "outside the bounds"),
    ],
)
def test_bad_input_is_named(change, message):
    model, x, y = problem()
    with pytest.raises(ValueError, match=message):
        codim.exact_radius(model, **{"x": x, "y": y} | change)


@pytest.mark.parametrize(("inputs", "units", "nodes"), [(900, 400, 10_000), (3, 800, 10_000), (900, 800, 625)])
def test_only_a_wide_layer_gets_fewer_nodes(inputs, units, nodes, monkeypatch):
    def record(*_, nodes):
        raise InterruptedError(nodes)

    monkeypatch.setattr("codim.certify.relu_l2.l2_radii", record)
    model, x = codim.shallow_network(inputs, units), np.zeros((1, inputs))
    with pytest.raises(InterruptedError, match=f"^{nodes}$"):
        codim.exact_radius(model, x, codim.predict(model, x))
