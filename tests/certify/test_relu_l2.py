"""The exact L2 radius of shallow networks, against one least-distance problem for each activation pattern."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls
from wong_kolter import certified_radius

from codim.certify.relu_l2 import l2_radii

CLOSED = 1 + 1e-6
FLAWS = ["dead", "silent", "constant", "duplicated", "cancelling", "parallel", "opposite", "low rank", "on a kink"]
BOXES = ["none", "none", "box", "half open", "fixed", "box and fixed"]
seeds = st.integers(0, 2**32 - 1)


class Problem(NamedTuple):
    w1: np.ndarray
    b1: np.ndarray
    w2: np.ndarray
    b2: np.ndarray
    x: np.ndarray
    y: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None

    def logits(self, points):
        return np.maximum(points @ self.w1.T + self.b1, 0) @ self.w2.T + self.b2

    def leads(self, points):
        logits, true = self.logits(points), np.eye(len(self.b2), dtype=bool)[self.y]
        return logits[true] - np.where(true, -np.inf, logits).max(1)


def draw(seed, hidden, inputs, classes=2, flaws=(), box="none", *, concave=False, whole=False, points=2):
    """`concave` makes most units work against class 0, which is the hard case; `whole` numbers make ties."""
    rng = np.random.default_rng(seed)
    sample = (lambda *shape: rng.integers(-2, 3, shape) * 1.0) if whole else (lambda *shape: rng.normal(size=shape))
    w1, b1, w2, b2 = sample(hidden, inputs), sample(hidden), sample(classes, hidden), sample(classes)
    x = sample(points, inputs)
    if concave:
        x, w2[0], b2[0] = x / 4, w2[0] - 2, b2[0] + 4 * hidden
    for flaw in flaws:
        i, j = rng.integers(hidden, size=2)
        if flaw == "dead":
            b1[i] = -32
        elif flaw == "silent":
            w2[:, i] = 0
        elif flaw == "constant":
            w1[i] = 0
        elif flaw in ("duplicated", "cancelling"):
            w1[i], b1[i], w2[:, i] = w1[j], b1[j], w2[:, i] if flaw == "duplicated" else -w2[:, j]
        elif flaw == "parallel":
            w1[i] = 2 * w1[j]
        elif flaw == "opposite":
            w1[i], b1[i] = -w1[j], -b1[j]
        elif flaw == "low rank":
            w1 = sample(hidden, 2) @ sample(2, inputs) / 2
        else:
            b1[i] = -w1[i] @ x[0]
    low, high = x - np.abs(sample(*x.shape)), x + 2 * np.abs(sample(*x.shape))
    if box in ("half open", "fixed"):
        low[:], high[rng.random(x.shape) < (0.5 if box == "half open" else 1)] = -np.inf, np.inf
    fixed = rng.random(x.shape) < (0.3 if "fixed" in box else 0)
    low[fixed] = high[fixed] = x[fixed]
    problem = Problem(w1, b1, w2, b2, x, np.zeros(points, int), *(() if box == "none" else (low, high)))
    return problem._replace(y=problem.logits(x).argmax(1))


small_problems = st.builds(
    draw,
    seeds,
    st.integers(1, 7),
    st.integers(1, 9),
    st.integers(2, 4),
    st.lists(st.sampled_from(FLAWS), max_size=3),
    st.sampled_from(BOXES),
    concave=st.booleans(),
    whole=st.booleans(),
)
larger_problems = st.builds(
    draw,
    seeds,
    st.integers(15, 40),
    st.integers(2, 50),
    st.integers(2, 4),
    st.lists(st.sampled_from(FLAWS), max_size=3),
    st.sampled_from(BOXES),
    concave=st.booleans(),
)


def least_distance(normals, offsets):
    """The least ‖δ‖ with normals·δ ≥ offsets, by Lawson and Hanson's reduction to non-negative least squares."""
    lengths = np.linalg.norm(normals, axis=1)
    flat = lengths < 1e-12
    if (offsets[flat] > 1e-12).any() or flat.all():
        return np.inf if (offsets > 1e-12).any() else 0.0
    normals, offsets = normals[~flat] / lengths[~flat, None], offsets[~flat] / lengths[~flat]
    scale = 1.0
    for _ in range(2):  # the reduction is accurate for distances near 1
        system, target = np.vstack([normals.T, offsets / scale]), np.eye(normals.shape[1] + 1)[-1]
        residual = system @ nnls(system, target, maxiter=1000)[0] - target
        if residual[-1] > -1e-13:
            return np.inf
        step = -scale * residual[:-1] / residual[-1]
        scale = max(np.linalg.norm(step), 1)
    return np.linalg.norm(step) if (normals @ step >= offsets - 1e-10 * scale).all() else np.inf


def enumerated(problem, point, margin=0.0):
    """The distance to where a rival is ahead by `margin`."""
    w1, b1, w2, b2, x, y, low, high = problem
    z, faces, room = w1 @ x[point] + b1, np.empty((0, x.shape[1])), np.empty(0)
    if low is not None:
        room = np.concatenate([low[point] - x[point], x[point] - high[point]])
        faces = np.vstack([np.eye(x.shape[1]), -np.eye(x.shape[1])])[np.isfinite(room)]
        room = room[np.isfinite(room)]
    radius = np.inf
    for rival in set(range(len(b2))) - {y[point]}:
        for signs in map(np.array, itertools.product((-1, 1), repeat=len(b1))):
            gain = (w2[rival] - w2[y[point]]) * (signs > 0)
            normals = np.vstack([signs[:, None] * w1, gain @ w1, faces])
            offsets = np.concatenate([-signs * z, [margin + b2[y[point]] - b2[rival] - gain @ z], room])
            radius = min(radius, least_distance(normals, offsets))
    return radius


def checked(problem, **options):
    """The bracket, after checking what must hold of any result."""
    lower, upper, witness = l2_radii(*problem, **options)
    found = np.isfinite(upper)
    assert ((lower >= 0) & (lower <= upper)).all()
    assert np.isnan(witness[~found]).all()
    np.testing.assert_allclose(upper[found], np.linalg.norm(witness - problem.x, axis=1)[found], rtol=1e-14)
    assert (problem.leads(witness)[found & (lower > 0)] <= 0).all()
    if problem.low is not None:
        assert ((problem.low <= witness) & (witness <= problem.high))[found].all()
    return lower, upper, witness


def assert_exact(problem):
    lower, upper, witness = checked(problem)
    for point in range(len(lower)):
        radius = enumerated(problem, point)
        assert lower[point] <= radius * (1 + 1e-9) + 1e-12
        assert radius <= upper[point] * (1 + 1e-9) + 1e-12
        if radius == np.inf and problem.low is not None and np.isfinite(problem.high - problem.low).all():
            assert lower[point] == np.inf
        # Where the rival only ever ties, rounding decides whether a witness exists.
        if 1e-6 < radius < np.inf and enumerated(problem, point, 1e-6) < radius * (1 + 1e-4):
            assert upper[point] <= lower[point] * CLOSED
            assert problem.leads(witness)[point] < 0


@settings(max_examples=120)
@given(small_problems)
def test_the_radius_is_the_least_over_all_activation_patterns(problem):
    assert_exact(problem)


@pytest.mark.parametrize(("seed", "inputs", "box"), [(0, 3, "none"), (1, 6, "none"), (2, 20, "none"), (3, 8, "box")])
def test_many_concave_units(seed, inputs, box):
    assert_exact(draw(seed, 10, inputs, box=box, concave=True))


@given(larger_problems, st.integers(-60, 60), st.integers(-60, 60), seeds)
def test_scales_change_nothing(problem, of_inputs, of_logits, seed):
    w1, b1, w2, b2, x, y, low, high = problem
    of_units = 10.0 ** np.random.default_rng(seed).integers(-40, 40, len(b1))
    stretch, gain = 2.0**of_inputs, 10.0**of_logits
    weights = w1 * of_units[:, None] / stretch, b1 * of_units, w2 * gain / of_units, b2 * gain
    scaled = Problem(*weights, x * stretch, y, *(() if low is None else (low * stretch, high * stretch)))
    lower, upper, _ = checked(problem)
    scaled_lower, scaled_upper, _ = checked(scaled)
    assert (upper <= lower * CLOSED)[np.isfinite(upper)].all()
    np.testing.assert_allclose(scaled_upper / stretch, upper, rtol=1e-6)
    np.testing.assert_allclose((scaled_lower / stretch)[np.isfinite(upper)], lower[np.isfinite(upper)], rtol=1e-6)


@given(larger_problems, st.sampled_from([0, 1, 2, 5, 20]))
def test_few_nodes_give_a_sound_bracket_no_looser_than_wong_and_kolters(problem, nodes):
    lower, upper, _ = checked(problem, nodes=nodes)
    best_lower, best_upper, _ = checked(problem)
    assert (lower <= best_upper).all()
    assert (best_lower <= upper).all()
    w1, b1, w2, b2, x, y = map(torch.as_tensor, problem[:6])
    model = torch.nn.Sequential(torch.nn.Linear(*w1.T.shape), torch.nn.ReLU(), torch.nn.Linear(*w2.T.shape)).double()
    model.load_state_dict({"0.weight": w1, "0.bias": b1, "2.weight": w2, "2.bias": b2})
    certified = certified_radius(model, x, y, 2, torch.full((len(x),), 20.0, dtype=torch.float64))
    assert (certified.numpy() <= lower * CLOSED).all()


@given(larger_problems)
def test_a_start_is_kept_until_something_beats_it(problem):
    lower, upper, witness = checked(problem)
    assert (checked(problem, nodes=1, start=witness)[1] <= upper).all()
    for start in (problem.x + 3 * (witness - problem.x), problem.x.copy(), np.full_like(witness, np.nan)):
        other_lower, other_upper, _ = checked(problem, start=start)
        assert (other_lower <= upper).all()
        assert (other_upper <= lower * CLOSED)[np.isfinite(upper)].all()


def on_a_line(w1, b1, lead, constant, x=0.0, *box):
    """Class 0 leads by constant + lead·relu(w1·x + b1)."""
    weights = np.array(w1, float)[:, None], np.array(b1, float), np.outer([1.0, 0], lead), np.array([constant, 0.0])
    return tuple(part.item() for part in checked(Problem(*weights, np.array([[x]]), np.array([0]), *box)))


def test_a_misclassified_or_tied_point_is_its_own_witness():
    assert on_a_line([1], [0], [-1], 1, 3.0) == (0, 0, 3)
    assert on_a_line([1], [0], [-1], 1, 1.0) == (0, 0, 1)


@pytest.mark.parametrize(
    "network",
    [([0], [1], [-1], 2), ([1], [0], [0], 1), ([1, -1], [0, 0], [1, 1], 1), ([1], [0], [-1], 1, 0.0, -5.0, 0.5)],
)
def test_networks_without_errors(network):
    assert on_a_line(*network)[:2] == (np.inf, np.inf)


def test_a_tie_counts_where_the_rival_never_gets_ahead():
    lower, upper, _ = on_a_line([-1], [1], [1], 0)
    assert lower <= 1 <= upper <= lower * CLOSED


def test_an_error_beyond_a_flat_stretch_is_found():
    lower, upper, _ = on_a_line([1, 1], [-1000, -1000.5], [-4, 8], 1)
    assert lower <= 1000.25 <= upper <= lower * CLOSED


def test_a_point_all_but_on_the_boundary_keeps_a_sound_bracket():
    for distance in 2.0 ** -np.arange(20, 53, 4):
        lower, upper, _ = on_a_line([1], [0], [-1], 1, 1 - distance)
        assert lower <= distance <= upper < distance * CLOSED + 1e-13


@pytest.mark.parametrize(("seed", "hidden", "inputs"), [(0, 100, 2), (1, 100, 4), (2, 60, 10), (3, 60, 200)])
def test_hard_networks_close_in_few_nodes_whatever_the_order_of_their_units(seed, hidden, inputs):
    problem = draw(seed, hidden, inputs, concave=True, points=4)
    reordered = problem._replace(w1=problem.w1[::-1], b1=problem.b1[::-1], w2=problem.w2[:, ::-1])
    (lower, upper, _), (other_lower, other_upper, _) = checked(problem, nodes=1000), checked(reordered, nodes=1000)
    assert (np.maximum(lower, other_lower) <= np.minimum(upper, other_upper)).all()
    assert (np.maximum(upper, other_upper) <= np.minimum(lower, other_lower) * CLOSED).all()


def test_blocks_and_threads_change_nothing(monkeypatch):
    problem = draw(0, 20, 30, 3, points=150)
    lower, upper, _ = checked(problem)
    assert (upper <= lower * CLOSED).all()
    monkeypatch.setattr("codim.kernels.thread_count", lambda: 2)
    np.testing.assert_array_equal(checked(problem)[1], upper)
    assert l2_radii(*problem[:4], problem.x[:0], problem.y[:0])[2].shape == (0, 30)


@pytest.mark.parametrize(("hidden", "inputs", "box"), [(2000, 3, "none"), (20, 20_000, "none"), (20, 5000, "box")])
def test_wide_layers_and_inputs(hidden, inputs, box):
    problem = draw(0, hidden, inputs, box=box)
    nearer = problem.x + 0.9 * (checked(problem, nodes=1)[2] - problem.x)
    lower, upper, _ = checked(problem._replace(x=nearer))
    assert (upper <= lower * CLOSED).all()
