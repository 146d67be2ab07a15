import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq, linprog

from codim.certify.linear import linear_radii

NORMS = pytest.mark.parametrize("norm", [2.0, np.inf])


def reference(normal, lead, down, up, norm):
    """The least ‖δ‖ with normal·δ ≥ lead: an LP under L∞, and a root of the QP's optimality condition under L2."""
    width, bounds = len(normal), [*zip(down, up, strict=True), (0, None)]
    rows = np.block([[np.eye(width), -np.ones((width, 1))], [-np.eye(width), -np.ones((width, 1))], [-normal, 0]])
    result = linprog(np.eye(width + 1)[-1], rows, [*np.zeros(2 * width), -lead], bounds=bounds)
    if result.status == 2 or norm == np.inf or lead == 0:
        return np.inf if result.status == 2 else result.fun
    multiplier = brentq(lambda t: normal @ np.clip(t * normal, down, up) - lead, 0, 1e12, xtol=1e-15, maxiter=500)
    return np.linalg.norm(np.clip(multiplier * normal, down, up))


@NORMS
@settings(max_examples=80)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([1, 2.0**-300, 2.0**300]), st.sampled_from([1, 2.0**-60]))
def test_radii_match_a_solver(norm, seed, whole, gain, length):
    rng = np.random.default_rng(seed)
    width, classes = rng.integers(1, 6), rng.integers(2, 6)
    w, b, x = (rng.normal(size=shape) for shape in [(classes, width), classes, width])
    if whole:  # ties, equal classes and zero weights
        w, b, x = w.round(), b.round(), x.round()
    down, up = rng.choice([0, 0.5, 1, np.inf], (2, width)) * [[-1], [1]]
    logits = w @ x + b
    label = logits.argmax()
    rivals = np.delete(np.arange(classes), label)
    radius = length * min(reference(w[k] - w[label], logits[label] - logits[k], down, up, norm) for k in rivals)

    w, b, x, low, high = w * gain / length, b * gain, x * length, (x + down) * length, (x + up) * length
    (lower,), (upper,), (witness,) = linear_radii(w, b, x[None], np.array([label]), norm, low, high)
    if radius == np.inf:
        assert lower == upper == np.inf and np.isnan(witness).all()
        return
    assert lower <= radius * (1 + 1e-13) <= upper * (1 + 1e-12)
    assert upper <= lower * (1 + 1e-6) + 1e-12 * length * (radius == 0)
    assert upper == pytest.approx(np.linalg.norm(witness - x, norm), rel=1e-12, abs=0)
    assert (low <= witness).all() and (witness <= high).all()
    logits = w @ witness + b
    assert logits[rivals].max() >= logits[label] if whole else logits[rivals].max() > logits[label]


@NORMS
def test_edge_cases(norm):
    def solve(w, b, x, label=0, **box):
        found = linear_radii(
            np.array(w, float), np.array(b, float), np.array([x], float), np.array([label]), norm, **box
        )
        return [part[0].tolist() for part in found]

    assert solve([[1], [-1]], [0, 0], [2], label=1) == [0, 0, [2]]
    assert solve([[1], [1]], [0, 0], [2]) == [0, 0, [2]]  # equal classes can only tie
    assert solve([[1], [-1]], [0, 0], [2], low=0) == [pytest.approx(2), 2, [0]]  # a tie at the box's edge
    assert solve([[1], [1]], [1, 0], [2])[:2] == [np.inf, np.inf]
    lower, upper, (witness,) = solve([[0], [0], [1]], [0, 0, 0], [0])  # one of two level rivals can get ahead
    assert lower == 0 and 0 < upper == witness < 1e-12
    assert [part.shape for part in linear_radii(np.eye(2), np.zeros(2), np.empty((0, 2)), np.empty(0, int), norm)] == [
        (0,),
        (0,),
        (0, 2),
    ]


@NORMS
def test_many_classes_need_little_memory(norm):
    rng = np.random.default_rng(0)
    w, b, x = rng.normal(size=(1000, 500)), rng.normal(size=1000), rng.random((20, 500))
    logits = x @ w.T + b
    y = logits.argmax(1)
    linear_radii(w, b, x[:1], y[:1], norm)
    tracemalloc.start()
    lower, upper, witness = linear_radii(w, b, x, y, norm)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * w.nbytes
    assert ((witness @ w.T + b).argmax(1) != y).all()
    for row, label in enumerate(y):
        lengths = np.linalg.norm(np.delete(w - w[label], label, 0), 2 if norm == 2 else 1, axis=1)
        radius = (np.delete(logits[row, label] - logits[row], label) / lengths).min()
        assert lower[row] <= radius <= upper[row] <= lower[row] * (1 + 1e-6)
