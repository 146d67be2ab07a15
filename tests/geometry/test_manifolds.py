import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import kstest

import codim
from codim.config import Config
from codim.plan.synthetic import Synthetic

MANIFOLDS = st.builds(
    lambda kind, dimension, codimension: kind(dimension=dimension, codim=codimension),
    st.sampled_from([codim.Spheres, codim.Planes]),
    st.integers(1, 5),
    st.integers(1, 6),
)


@pytest.mark.parametrize(("cover", "points"), [(1, 450), (0.5, 1682), (0.25, 6498)])
def test_the_papers_grids_are_true_covers(cover, points):
    planes = codim.Planes(3)
    x, y = planes.grid(cover)
    assert x.shape == (points, 5)
    np.testing.assert_array_equal(x[:, 2:], np.outer(y, [0, 0, 2]))
    np.testing.assert_allclose(cdist(planes.cell_centres(cover)[0][::7], x).min(1), cover, rtol=1e-5)
    for grid in (x, planes.grid(cover, staggered=True)[0]):
        assert cdist(planes.sample(500)[0], grid).min(1).max() <= cover


@pytest.mark.parametrize("norm", [2, "inf"])
@pytest.mark.parametrize("manifold", [codim.Circles(2), codim.Spheres(2), codim.Planes(2, 1)])
def test_reach_is_half_the_gap_between_dense_samples(manifold, norm):
    x, y = manifold.sample(1500)
    half_gap = cdist(x[y == 0], x[y == 1], "euclidean" if norm == 2 else "chebyshev").min() / 2
    assert manifold.reach(norm) - 1e-6 <= half_gap < manifold.reach(norm) * 1.05


@pytest.mark.parametrize("norm", [2, "inf"])
@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize(
    "make",
    [
        lambda classes: codim.Circles(1, range(1, 2 * classes, 2)),
        lambda classes: codim.Spheres(2, 1, range(1, 2 * classes, 2)),
        lambda classes: codim.Planes(classes=classes),
        lambda classes: codim.Tori(classes=classes),
        lambda classes: codim.SwissRolls(dimension=1, classes=classes),
        lambda classes: codim.SwissRolls(classes=classes),
    ],
)
def test_the_reach_of_any_number_of_classes(make, classes, norm):
    manifold = make(classes)
    x, y = manifold.sample(3000)
    assert np.bincount(y).tolist() == [3000] * classes
    nearest = (
        KDTree(x[y == c]).query(x[y > c], p=float(norm), distance_upper_bound=2.2)[0] for c in range(classes - 1)
    )
    assert manifold.reach(norm) - 1e-5 <= min(map(min, nearest)) / 2 < manifold.reach(norm) * 1.04
    assert manifold.reach() == 1


@pytest.mark.parametrize("manifold", [codim.Tori(3), codim.SwissRolls(2), codim.SwissRolls(1, 1, classes=4)])
def test_chords_to_near_points_are_tangent(manifold):
    x, y = manifold.sample(20_000)
    own = x[y == 1, : manifold.dimension + 1]
    nearest = KDTree(own).query(own[:200], 2)[1][:, 1]
    angles = manifold.angle_to_normal_space(x[y == 1][:200], x[y == 1][nearest] - x[y == 1][:200])
    assert np.quantile(angles, 0.05) > 87
    assert not x[:, manifold.dimension + 1 :].any()


def test_tori_and_swiss_rolls_are_sampled_by_area():
    x, y = codim.Tori().sample(20_000)
    out, height = np.hypot(*x[y == 1, :2].T) - 5, x[y == 1, 2]
    np.testing.assert_allclose(np.hypot(out, height), 3, rtol=1e-5)
    assert kstest(np.arctan2(height, out), lambda angle: 0.5 + (angle + 0.6 * np.sin(angle)) / 2 / np.pi).pvalue > 0.01
    x, y = codim.SwissRolls(dimension=1).sample(20_000)
    spiral = x[y == 0][np.linalg.norm(x[y == 0], axis=1).argsort()]
    along = np.linalg.norm(np.diff(spiral, axis=0), axis=1).cumsum()
    assert kstest(along / along[-1], "uniform").pvalue > 0.01


@given(MANIFOLDS, st.integers(0, 100))
def test_the_normal_space_is_orthonormal_and_orthogonal_to_the_manifold(manifold, seed):
    x, _ = manifold.sample(20, seed)
    basis, point = manifold.normal_space(x[0]), x[0].astype(float)
    np.testing.assert_allclose(basis @ basis.T, np.eye(manifold.codim), atol=1e-9)
    # A tangent: toward a point of the same class, less the sphere's curvature.
    chords = x[1:20] - point
    if isinstance(manifold, codim.Spheres):
        chords -= np.outer(chords @ point, point) / (point @ point)
    np.testing.assert_allclose(chords @ basis.T, 0, atol=1e-6)
    tilted = basis[0] + chords[0] / np.linalg.norm(chords[0]) * np.tan(np.radians(25))
    assert manifold.angle_to_normal_space(point, tilted) == pytest.approx(25, abs=1e-3)


def test_bad_arguments():
    assert np.isnan(codim.Circles().angle_to_normal_space([1, 0], [0, 0]))
    with pytest.raises(ValueError, match="codim"):
        codim.Circles(0)
    with pytest.raises(ValueError, match="over 2 GB"):
        codim.Planes(1, 30).grid(1)


def test_the_normal_space_of_ones_own_manifold():
    class Diagonal(codim.Planes):
        def _tangent_part(self, x, vectors):
            return np.broadcast_to(vectors.mean(-1, keepdims=True), vectors.shape)

    basis = Diagonal(codim=3, dimension=1).normal_space(np.zeros(4))
    np.testing.assert_allclose(basis.T @ basis, np.eye(4) - 1 / 4, atol=1e-12)


@pytest.mark.parametrize(("dimension", "cover", "side"), [(1, 1.0, 10), (2, 1.0, 15), (2, 0.25, 57), (4, 2.0, 10)])
def test_the_planner_counts_the_grid_that_is_built(dimension, cover, side):
    planned = Synthetic(Config()).planes(1, cover, dimension).columns["n_train"]
    assert planned == len(codim.Planes(dimension=dimension).grid(cover)[1]) == 2 * side**dimension
