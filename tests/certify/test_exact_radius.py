"""The exact 1-NN radius against closed forms, brute force and reference radii."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linprog
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from codim.certify import nearest as cells
from codim.certify import nearest as polyhedra
from codim.certify.brackets import exact_radius
from codim.datasets.mnist import read_mnist
from codim.geometry.manifolds import Circles, Planes
from codim.models.nearest_neighbor import NearestNeighbor

both_norms = pytest.mark.parametrize("norm", [2, np.inf])


def checked_radius(points, labels, x, y, norm=2, bounds=None):
    """`exact_radius`, after checking every witness: misclassified, within the bounds, and at the radius."""
    model = NearestNeighbor(points, labels)
    found = exact_radius(model, x, y, norm, bounds)
    x, y, finite = np.asarray(x, float), np.asarray(y), np.isfinite(found.radius)
    assert not found.failed.any() and found.witness.shape == x.shape
    fooled = finite & (found.status != "ambiguous")
    assert np.all(model.predict(found.witness[fooled]) != y[fooled])
    steps = (found.witness - x).reshape(len(x), -1)[finite]
    tolerance = 1e-5 * np.ptp(points, axis=0).max()
    np.testing.assert_allclose(np.linalg.norm(steps, norm, axis=1), found.radius[finite], atol=tolerance)
    if bounds is not None:
        assert np.all((bounds[0] <= found.witness[finite]) & (found.witness[finite] <= bounds[1]))
    return found


def distance_to_polyhedron(normals, offsets, norm):
    """The least ‖δ‖ with normals·δ ≥ offsets: one whole LP, or the best projection onto any face."""
    width = normals.shape[1]
    if norm == 2:
        sizes, best = range(width + 1), np.inf
        for face in (list(c) for size in sizes for c in itertools.combinations(range(len(offsets)), size)):
            step = np.linalg.lstsq(normals[face], offsets[face])[0]
            if np.all(normals @ step >= offsets - 1e-10):
                best = min(best, np.linalg.norm(step))
        return best
    ball = np.vstack([np.eye(width), -np.eye(width)])
    rows = np.block([[-normals, np.zeros((len(offsets), 1))], [ball, -np.ones((2 * width, 1))]])
    limits = np.append(-offsets, np.zeros(2 * width))
    solution = linprog(np.eye(width + 1)[-1], rows, limits, bounds=(None, None))
    return solution.fun if solution.success else np.inf


def brute_force(points, labels, x, y, norm, bounds):
    guards, best = points[labels == y] - x, np.inf
    for target in points[labels != y] - x:
        normals, offsets = target - guards, (target @ target - np.square(guards).sum(axis=1)) / 2
        if bounds is not None:
            normals = np.vstack([normals, np.eye(len(x)), -np.eye(len(x))])
            offsets = np.concatenate([offsets, bounds[0] - x, x - bounds[1]])
        best = min(best, distance_to_polyhedron(normals, offsets, norm))
    return best


@pytest.mark.parametrize(
    ("norm", "bounds", "radius"),
    [
        (2, None, 2.5),
        ("inf", None, 12.5 / 7),
        (2, (0, [1, 4]), np.hypot(1, 9.5 / 4)),
        ("inf", (0, [1, 4]), 9.5 / 4),
        (2, (0, 1), np.inf),
        ("inf", (0, 1), np.inf),
    ],
)
def test_one_bisector(norm, bounds, radius):
    found = checked_radius([[0, 0], [3, 4]], [0, 1], [[0, 0]], [0], float(norm), bounds)
    assert found.radius == pytest.approx([radius], rel=1e-12)
    assert found.status == ["ok" if radius < np.inf else "unreachable"]


@both_norms
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.data(), st.integers(2, 8), st.integers(1, 3), st.sampled_from([0, 1e6]), st.booleans())
def test_lattices_with_duplicates_and_ties(norm, data, count, width, offset, boxed):
    points = data.draw(arrays(np.int64, (count, width), elements=st.integers(-2, 2), fill=st.nothing()))
    labels = data.draw(arrays(np.int64, count, elements=st.integers(0, 2), fill=st.nothing()))
    x = data.draw(arrays(np.int64, (1, width), elements=st.integers(-4, 4))) / 2 + offset
    points, bounds = points + offset, (offset - 2, offset + 2) if boxed else None
    y = NearestNeighbor(points, labels).predict(x)
    found = checked_radius(points, labels, x, y, norm, bounds)
    assert found.radius[0] == pytest.approx(brute_force(points, labels, x[0], y[0], norm, bounds), abs=1e-7)


@pytest.mark.parametrize(("norm", "narrow"), [(2, 0), (np.inf, 0), (np.inf, 16)])
@pytest.mark.parametrize("bounds", [None, (0, 1), (0.4, 0.6), (0.4, np.inf)])
def test_random_clouds_with_guards_added_one_by_one(monkeypatch, norm, narrow, bounds):
    monkeypatch.setattr(polyhedra, "NARROW", narrow)
    monkeypatch.setattr(cells, "FIRST_GUARDS", 1)
    monkeypatch.setattr(cells, "NEW_GUARDS", 1)
    rng = np.random.default_rng(0)
    points, labels, x = rng.random((18, 2)), np.arange(18) % 3, rng.uniform(0.4, 0.6, (4, 2))
    y = NearestNeighbor(points, labels).predict(x)
    finite_bounds = bounds and np.clip(bounds, -99, 99)
    expected = [brute_force(points, labels, *point, norm, finite_bounds) for point in zip(x, y, strict=True)]
    assert checked_radius(points, labels, x, y, norm, bounds).radius == pytest.approx(expected, abs=1e-8)


@both_norms
def test_scikit_learn_is_fooled_only_at_the_radius_on_any_number_of_threads(monkeypatch, norm):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    rng = np.random.default_rng(0)
    cloud = rng.normal(0.5, 0.5, (440, 12)).clip(0, 1)
    points, labels, x = cloud[40:], cloud[40:, :4].argmax(axis=1), cloud[:40]
    peer = KNeighborsClassifier(1).fit(points, labels)
    y = peer.predict(x)
    with threadpool_limits(2):
        found = checked_radius(points, labels, x, y, norm, (0, 1))
    with threadpool_limits(1):
        assert checked_radius(points, labels, x, y, norm, (0, 1)).radius == pytest.approx(found.radius)
    assert np.all(peer.predict(found.witness) != y)
    assert np.all(peer.predict(x + 0.999 * (found.witness - x)) == y)


@both_norms
@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_any_scale(norm, scale):
    x, y = Circles().sample(20)
    expected = checked_radius(x, y, x, y, norm).radius * scale
    scaled = x.astype(float) * scale
    np.testing.assert_allclose(checked_radius(scaled, y, scaled, y, norm).radius, expected, rtol=1e-7)


@both_norms
def test_planes_on_one_grid_have_their_reach_as_radius(norm):
    planes = Planes(100)
    x, y = planes.cell_centres(1.0)
    assert checked_radius(*planes.grid(1.0), x[::9], y[::9], norm).radius == pytest.approx(planes.reach(norm))


def test_staggered_planes_rotated_or_not():
    planes = Planes(30)
    (points, labels), (x, y) = planes.grid(1.0, staggered=True), planes.cell_centres(1.0)
    x, y = x[y == 0][::5], y[y == 0][::5]
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((32, 32))).Q
    for turn in np.eye(32, dtype=np.float32), rotation.astype(np.float32):
        # Straight up, where 1 + r² = (2 − r)².
        assert checked_radius(points @ turn, labels, x @ turn, y).radius == pytest.approx(0.75, abs=1e-5)


@both_norms
def test_a_point_under_two_labels_has_radius_zero_for_both(norm):
    for points, labels in ([[0, 0], [0, 0], [3, 0]], "aba"), ([[0, 0], [0, 0]], "ab"):
        found = checked_radius(points, list(labels), [[0, 0], [0, 0]], ["a", "b"], norm)
        assert found.radius.tolist() == [0, 0] and found.status.tolist() == ["ambiguous", "misclassified"]


@both_norms
def test_the_tie_rule_decides_where_a_cell_only_touches_the_box(norm):
    assert checked_radius([[0], [2]], [0, 1], [[0]], [0], norm, (0, 1)).radius == np.inf
    assert checked_radius([[2], [0]], [1, 0], [[0]], [0], norm, (0, 1)).radius == 1


@pytest.mark.filterwarnings("ignore:1 of 1 points have no radius")
def test_a_thin_wedge_in_the_box_is_never_taken_for_empty():
    # The bisector enters the box's face x₁ = 1.5 at x₂ ≈ 0, at an angle of 3e-6.
    found = exact_radius(NearestNeighbor([[1, -1.5e-6], [2, 1.5e-6]], [0, 1]), [[1, -1]], [0], 2, (-1.5, 1.5))
    assert found.failed or found.radius == pytest.approx(np.hypot(0.5, 1), abs=1e-4)


def test_one_class_and_no_rows():
    model = NearestNeighbor(np.eye(2), [7, 7])
    found = exact_radius(model, [[0, 0]], [7])
    assert found.radius == np.inf and np.isnan(found.witness).all()
    assert exact_radius(model, np.empty((0, 2)), [], bounds=(0, 1)).witness.shape == (0, 2)


def test_image_tensors_clipped_in_float32():
    images = torch.rand(9, 1, 3, 3, generator=torch.Generator().manual_seed(0)).clamp(0, 0.3).requires_grad_()
    model, y = NearestNeighbor(images, torch.arange(9)), torch.arange(9, dtype=torch.int32)
    found = exact_radius(model, images, y, "inf", (0, 0.3))
    assert found.witness.shape == images.shape and np.all(model.predict(found.witness) != y.numpy())


@pytest.mark.parametrize(
    ("norm", "owner", "name", "broken"),
    [
        (2, polyhedra.daqp, "solve", lambda *_, **__: (None, 0, -4, {})),
        (2, polyhedra.daqp, "solve", lambda *_, **__: (None, 0, -1, {})),
        (2, cells, "shortest_step", lambda *_: (np.ones(1), np.ones(1))),
        (2, cells, "shortest_step", lambda *_: (np.array([-0.5]), np.ones(1))),
        ("inf", polyhedra.highspy.Highs, "run", lambda _: None),
    ],
    ids=["iteration limit", "wrongly infeasible", "step too long", "wrong direction", "LP unsolved"],
)
def test_a_solver_failure_is_never_a_radius(monkeypatch, norm, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    monkeypatch.setattr(polyhedra, "NARROW", 0)
    with pytest.warns(RuntimeWarning, match="1 of 2 points have no radius"):
        found = exact_radius(NearestNeighbor([[0], [2]], [0, 1]), [[0], [0]], [0, 1], norm)
    assert found.failed.tolist() == [True, False]
    assert np.isnan(found.radius[0]) and np.isnan(found.witness[0]).all() and found.radius[1] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": (0, 1)}, "row 0 of x lies outside the bounds"),
        ({"bounds": (1, 0)}, "low ≤ high"),
        ({"bounds": 1}, "must be a pair"),
        ({"bounds": ([0, 0, 0], 1)}, "must be a pair"),
        ({"norm": 1}, "norm must be"),
        ({"y": [5]}, "label 5"),
        ({"y": [0, 1]}, "one label per point"),
        ({"x": [[0, np.nan]]}, "NaN"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        exact_radius(NearestNeighbor(np.eye(2), [0, 1]), **({"x": [[-10, 7]], "y": [1]} | arguments))


@pytest.mark.skipif("CODIM_MNIST_DIR" not in os.environ, reason="needs MNIST")
def test_mnist_reference_radii():
    folder = Path(os.environ["CODIM_MNIST_DIR"])
    if not (table := folder.parent / "mnist_1nn_radii.csv").exists():
        pytest.skip("needs the reference radii")
    mnist, reference = read_mnist(folder), np.genfromtxt(table, delimiter=",", names=True)
    rows = reference["test_index"].astype(int)
    for column, norm, bounds in ("l2_unbounded", 2, None), ("linf_in_unit_box", np.inf, (0, 1)):
        found = checked_radius(mnist.x_train, mnist.y_train, mnist.x_test[rows], mnist.y_test[rows], norm, bounds)
        np.testing.assert_allclose(found.radius, reference[column], atol=1e-6)


@pytest.mark.parametrize("norm", [2, "inf"])
def test_cells_that_fixed_features_put_out_of_reach_fail_no_row(norm):
    """Two features are free, so a fine grid over them is a brute force."""
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(260, 2)), 1.5 * rng.integers(2, size=(260, 4))].astype(np.float32)
    y = (x[:, 2] + x[:, 3] + 0.6 * rng.normal(size=260) > 2).astype(int)
    nn, rows = NearestNeighbor(x[60:], y[60:]), x[:60].astype(float)
    found = exact_radius(nn, rows, y[:60], norm, fixed=[2, 3, 4, 5])
    assert found.exact.all()
    steps = np.stack(np.meshgrid(*2 * [np.linspace(-3, 3, 61)]), -1).reshape(-1, 2)
    lengths = np.linalg.norm(steps, float(norm), axis=1)
    for point, label, radius, witness in zip(rows, y, found.radius, found.witness, strict=False):
        wrong = nn.predict(point + np.pad(steps, [(0, 0), (0, 4)])) != label
        assert radius <= lengths[wrong].min(initial=np.inf) + 1e-9
        if radius < np.inf:
            assert nn.predict(witness[None]) != label and (witness[2:] == point[2:]).all()
            assert np.linalg.norm(witness - point, float(norm)) == pytest.approx(radius, abs=1e-4)
