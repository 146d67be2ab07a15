import itertools

import highspy
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import Bounds, LinearConstraint, linprog, milp
from torch import nn
from wong_kolter import certified_radius

from codim.certify.relu_linf import Witness, linf_radii

SEEDS = st.integers(0, 2**32)
QUIRKS = st.sets(st.sampled_from(["dead", "duplicate", "parallel", "rank one", "whole", "box", "fixed"]), max_size=3)
SCALES = st.sampled_from([1, 2.0**-100, 2.0**100])


def logits_of(network, x):
    w1, b1, w2, b2 = network
    return np.maximum(x @ w1.T + b1, 0) @ w2.T + b2


def random_network(rng, width, units, classes):
    return [rng.normal(size=shape) for shape in [(units, width), units, (classes, units), classes]]


def small_case(rng, quirks):
    width = rng.integers(1, 5)
    network, x = random_network(rng, width, rng.integers(2, 5), rng.integers(2, 4)), rng.normal(size=width)
    if "whole" in quirks:  # ties, equal classes, zero weights and points on kinks
        network, x = [part.round() for part in network], x.round()
    w1, b1, _, _ = network
    if "rank one" in quirks:
        w1[:] = np.outer(rng.choice([-2, -1, 0.5, 1], len(w1)), w1[0])
    if "duplicate" in quirks:
        w1[1], b1[1] = w1[0], b1[0]
    if "parallel" in quirks:
        w1[-1] = -2 * w1[0]
    if "dead" in quirks:
        w1[rng.integers(len(w1))] = 0
    down, up = rng.choice([0, 0.5, 2, np.inf] if "box" in quirks else [np.inf], (2, width))
    if "fixed" in quirks:
        down[0] = up[0] = 0
    return network, x, logits_of(network, x).argmax(), x - down, x + up


def enumerated_radius(network, x, label, low, high):
    """One LP in (δ, radius) for each activation pattern and rival."""
    (w1, b1, w2, b2), width, radius = network, len(x), np.inf
    z, bounds = w1 @ x + b1, [*zip(low - x, high - x, strict=True), (0, None)]
    for on in map(np.array, itertools.product([0, 1], repeat=len(z))):
        for rival in set(range(len(b2))) - {label}:
            a, signs = (w2[label] - w2[rival]) * on, 1 - 2 * on
            rows = np.vstack([np.eye(width), -np.eye(width), signs[:, None] * w1, a @ w1])
            rows = np.column_stack([rows, -1.0 * (np.arange(len(rows)) < 2 * width)])
            limits = [*np.zeros(2 * width), *(-signs * z), b2[rival] - b2[label] - a @ z]
            result = linprog(np.eye(width + 1)[-1], rows, limits, bounds=bounds)
            radius = min(radius, result.fun if result.status == 0 else np.inf)
    return radius


def big_m_radius(network, x, low, high, limit):
    """The radius from class 0 to class 1 by the textbook program in (δ, radius, relu, binaries)."""
    w1, b1, w2, b2 = network
    (units, width), z = w1.shape, w1 @ x + b1
    big = np.abs(z) + limit * np.abs(w1).sum(1)
    step, radius, relu, on = np.split(np.eye(width + 1 + 2 * units), [width, width + 1, width + 1 + units])
    rows = [
        LinearConstraint(np.vstack([step - radius, -step - radius]), ub=0),
        LinearConstraint(w1 @ step - relu, ub=-z),
        LinearConstraint(relu - big[:, None] * on, ub=0),
        LinearConstraint(relu - w1 @ step + big[:, None] * on, ub=z + big),
        LinearConstraint((w2[0] - w2[1]) @ relu, ub=b2[1] - b2[0]),
    ]
    bounds = Bounds([*(low - x), 0, *np.zeros(2 * units)], [*(high - x), limit, *big, *np.ones(units)])
    return milp(radius[0], constraints=rows, bounds=bounds, integrality=on.sum(0), options={"mip_rel_gap": 1e-7}).fun


def solve(network, x, label=0, low=None, high=None, **options):
    network, x = [np.array(part, float) for part in network], np.array([x], float)
    return [part[0] for part in linf_radii(*network, x, np.array([label]), low, high, **options)]


@pytest.mark.filterwarnings("error")
@given(SEEDS, QUIRKS, SCALES, SCALES)
def test_radii_match_enumeration(seed, quirks, gain, length):
    rng = np.random.default_rng(seed)
    network, x, label, low, high = small_case(rng, quirks)
    radius = length * enumerated_radius(network, x, label, low, high)

    (w1, b1, w2, b2), units = network, 2.0 ** rng.choice([-40, 0, 40], len(network[1]))
    network = w1 * units[:, None] / length, b1 * units, w2 / units * gain, b2 * gain
    x, low, high = x * length, low * length, high * length
    for nodes in 0, 1, 3, 1000:
        lower, upper, witness = solve(network, x, label, low, high, nodes=nodes)
        assert lower <= radius * (1 + 1e-9) and radius <= upper * (1 + 1e-9)
        if upper == np.inf:
            assert np.isnan(witness).all()
            continue
        assert upper == np.abs(witness - x).max() and (low <= witness).all() and (witness <= high).all()
        logits = logits_of(network, witness)
        best_rival = np.delete(logits, label).max()
        assert best_rival >= logits[label] if "whole" in quirks else best_rival > logits[label]
    if radius < np.inf:
        assert upper <= lower * (1 + 1e-6) + 1e-12 * length * (radius == 0)
    elif np.isfinite(high - low).all():
        assert lower == np.inf


@pytest.mark.parametrize("seed", range(4))
def test_branching_matches_the_big_m_program_with_no_first_guess(seed, monkeypatch):
    monkeypatch.setattr(Witness, "descend", lambda *_: None)
    rng = np.random.default_rng(seed)
    network, x = random_network(rng, 6, 18, 2), rng.normal(size=6)
    network[3] += [8, 0] - logits_of(network, x)
    low, high = x - rng.choice([0.2, np.inf], 6), x + rng.choice([0.2, np.inf], 6)
    lower, upper, _ = solve(network, x, 0, low, high)
    radius = big_m_radius(network, x, low, high, 1.1 * upper)
    assert upper == pytest.approx(radius, rel=1e-5) and lower <= upper <= lower * (1 + 1e-6)
    for nodes in 2, 5, 11:
        first, second, _ = solve(network, x, 0, low, high, nodes=nodes)
        assert first <= upper and lower <= second


@pytest.mark.parametrize("box", [(None, None), (0, 1)])
def test_no_nodes_need_no_solver_and_reach_wong_and_kolter(box, monkeypatch):
    monkeypatch.delattr(highspy, "Highs")
    rng = np.random.default_rng(0)
    network, x = random_network(rng, 10, 30, 4), rng.random((15, 10))
    y = logits_of(network, x).argmax(1)
    model = nn.Sequential(nn.Linear(10, 30), nn.ReLU(), nn.Linear(30, 4)).double()
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, network), strict=True)))
    certified = certified_radius(model, torch.tensor(x), torch.tensor(y), np.inf, torch.ones(15).double()).numpy()
    lower, upper, _ = linf_radii(*network, x, y, *box, nodes=0)
    assert (certified * (1 - 1e-8) <= lower).all() and (lower <= upper).all() and np.isfinite(upper).all()


def test_a_row_does_not_depend_on_its_batch():
    rng = np.random.default_rng(1)
    network, x = random_network(rng, 10, 40, 3), rng.normal(size=(4, 10))
    y = logits_of(network, x).argmax(1)
    forward, backward = linf_radii(*network, x, y, nodes=8), linf_radii(*network, x[::-1], y[::-1], nodes=8)
    for first, second in zip(forward, backward, strict=True):
        np.testing.assert_array_equal(first, second[::-1])


def test_a_known_error_is_used():
    spike = [[1], [1], [1]], [-5, -5.001, -5.002], [[0, 0, 0], [2000, -4000, 2000]], [1, 0]
    assert solve(spike, [0], nodes=0, start=np.array([[np.nan]]))[1] == np.inf
    assert solve(spike, [0], nodes=0, start=np.array([[9.0]]))[1] == np.inf  # not an error
    assert solve(spike, [0], nodes=0, start=np.array([[5.001]]))[1] == pytest.approx(5.0005)
    assert solve(spike, [0])[:2] == pytest.approx([5.0005, 5.0005])


def test_edge_cases():
    ramp = [[-1]], [1], [[1], [0]], [0, 0]  # the lead is relu(1 − x), so the rival can only tie
    assert solve(ramp, [0], label=1) == [0, 0, 0]
    assert solve(ramp, [0]) == pytest.approx([1, 1, 1])
    assert solve(ramp, [2]) == [0, 0, 2]
    assert solve(ramp, [0], high=0.5)[:2] == [np.inf, np.inf]
    lower, upper, witness = solve(([[1]], [0], [[0], [1]], [0, 0]), [0])  # level at x, and ahead beyond it
    assert lower == 0 and 0 < upper == witness[0] < 1e-12


def test_rounding_far_away_is_no_error():
    lower, upper, _ = solve(([[1], [3]], [0, 0], [[3, -1], [0, 0]], [1, 0]), [0.1])  # the lead is 1 everywhere
    assert lower > 1e6 and upper == np.inf
