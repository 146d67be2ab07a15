from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group
from skdim.id import MLE, TwoNN
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from torch import nn

import codim
from codim.datasets.dataset import Dataset
from codim.studies.networks import choose_budgets

METRICS = {2: "euclidean", "inf": "chebyshev"}
NOISE = 1e-4  # a coordinate; well below the gaps between neighbours


@pytest.mark.parametrize("norm", METRICS)
@pytest.mark.parametrize("width", [3, 50, 130])
def test_separation_and_cover_match_brute_force(norm, width):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1700, width)).astype(np.float32), rng.choice(["a", "b", "c"], 1700)
    distances, found = cdist(x, x, METRICS[norm]), codim.class_separation(x, y, norm)
    expected = {pair: distances[y == pair[0]][:, y == pair[1]].min() / 2 for pair in combinations("abc", 2)}
    assert dict(zip(map(tuple, found.classes), found.reach, strict=True)) == pytest.approx(expected)
    assert distances[*found.rows.T] / 2 == pytest.approx(sorted(expected.values()))
    for own in (True, False):
        allowed = np.where((y[:50, None] == y[50:]) == own, distances[:50, 50:], np.inf)
        assert codim.class_distances(x[50:], y[50:], x[:50], y[:50], norm, own=own) == pytest.approx(allowed.min(1))
    assert codim.cover_radius(x[400:], x[:400], norm) == pytest.approx(distances[:400, 400:].min(1).max(), rel=1e-12)
    assert codim.reach(x, y, norm) == pytest.approx(min(expected.values()), rel=1e-12)


@pytest.mark.parametrize("norm", METRICS)
def test_the_lowest_rows_stand_for_equally_close_pairs(norm):
    x, y = codim.Planes(40).grid(1.0)
    distances = cdist(x[y == 0], x[y == 1], METRICS[norm])
    first, second = np.unravel_index(distances.argmin(), distances.shape)
    assert codim.class_separation(x, y, norm).rows.tolist() == [[first, len(distances) + second]]


def test_conflicting_duplicates_match_a_sort():
    rng = np.random.default_rng(0)
    x, y = rng.integers(9, size=(900, 3)), rng.integers(2, size=900)
    copies = [np.flatnonzero((x == point).all(1)).tolist() for point in np.unique(x, axis=0)]
    expected = sorted(rows for rows in copies if len(set(y[rows])) > 1)
    assert [rows.tolist() for rows in codim.conflicting_duplicates(x, y)] == expected
    assert codim.conflicting_duplicates(x, x[:, 0]) == []


def test_dimensions_match_scikit_dimension():
    x = np.random.default_rng(0).normal(size=(300, 6))
    found = codim.intrinsic_dimension(np.tile(x, 2))
    assert found.mle.value == pytest.approx(MLE().fit(x, n_neighbors=20).dimension_)
    assert found.two_nn.value == pytest.approx(TwoNN().fit(x).dimension_)


@pytest.mark.parametrize("width", [5, 40])
def test_angles_match_principal_components(width):
    x, vectors = np.random.default_rng(0).normal(size=(2, 60, width))
    x[:, 0] = 7
    patches = x[np.argsort(cdist(x[:4], x))[:, :20]]
    along = [np.linalg.norm(PCA(2).fit(patch).components_ @ v) for patch, v in zip(patches, vectors, strict=False)]
    expected = np.degrees(np.arcsin(along / np.linalg.norm(vectors[:4], axis=1)))
    assert codim.normal_angles(x, np.zeros(60), x[:4], np.zeros(4), vectors[:4], 2) == pytest.approx(expected)


def test_a_point_under_two_labels_has_reach_zero_and_its_rows_named():
    x, y = np.array([[0.0, 1], [5, 5], [-0.0, 1], [5, 5], [9, 9]]), np.array([0, 1, 1, 1, 0])
    assert [rows.tolist() for rows in codim.conflicting_duplicates(x, y)] == [[0, 2]]
    found = codim.class_separation(x, y)
    assert (found.reach.tolist(), found.rows.tolist()) == ([0], [[0, 2]])


def test_repeated_rows_leave_the_dimension_alone():
    x = load_digits().data
    plain, repeated = codim.intrinsic_dimension(x), codim.intrinsic_dimension(np.concatenate([x, x[:50]]))
    assert 5 < plain.mle.value < 10
    assert repeated.mle.value == pytest.approx(plain.mle.value, rel=0.01)
    assert repeated.two_nn.value == pytest.approx(plain.two_nn.value, rel=0.01)


def test_estimators_that_cannot_work_say_so():
    assert np.isnan(codim.intrinsic_dimension(np.eye(5)).mle.value)
    on_a_grid = codim.intrinsic_dimension(codim.Planes(5).grid(1.0)[0])
    assert np.isnan(on_a_grid.two_nn.value) and 2 < on_a_grid.mle.value <= 3


@pytest.mark.parametrize(
    "manifold",
    [codim.Circles(19), codim.Planes(18), codim.Spheres(4, 16)],
    ids=["circles", "planes", "spheres"],
)
def test_estimates_on_rotated_noisy_manifolds(manifold):
    rng, rotation = np.random.default_rng(0), ortho_group.rvs(20, random_state=0)
    (clean, y), (clean_test, y_test) = manifold.sample(1000, rng), manifold.sample(100, rng)
    x, x_test = (points @ rotation + rng.normal(0, NOISE, points.shape) for points in (clean, clean_test))

    found = codim.intrinsic_dimension(x, sample=500)
    assert found.mle.value == pytest.approx(manifold.dimension, rel=0.15)
    assert found.mle.low < found.mle.value < found.mle.high
    assert 0.85 * manifold.dimension < found.two_nn.value < manifold.dimension + 0.8
    assert manifold.reach() - 5 * NOISE < codim.class_separation(x, y).reach[0] < 1.01 * manifold.reach()

    vectors = rng.normal(size=clean_test.shape)
    vectors -= rng.uniform(size=(200, 1)) * manifold.normal_part(clean_test, vectors)  # angles of every size
    estimated = codim.normal_angles(x, y, x_test, y_test, vectors @ rotation, manifold.dimension)
    assert np.median(np.abs(estimated - manifold.angle_to_normal_space(clean_test, vectors))) < 2


def test_the_cover_estimate_approaches_the_truth_from_below():
    planes = codim.Planes(3)
    x, y = planes.sample(2000)
    assert 0.9 < codim.class_distances(*planes.grid(1.0), x, y, own=True).max() <= 1


def test_budgets_follow_the_separation_and_survive_a_mislabelled_row():
    (x, y), (x_test, y_test) = codim.Circles().sample(300, 0), codim.Circles().sample(300, 1)
    y_test[0] = 1
    for scale in (1, 1000):
        budgets = choose_budgets(Dataset(scale * x, y, scale * x_test, y_test), 2)
        assert budgets == pytest.approx(np.linspace(0, scale, 11))


@pytest.mark.parametrize("norm", METRICS)
@pytest.mark.parametrize("offset", [0, 100])
def test_the_worst_case_of_a_linear_model_is_its_closed_form(norm, offset):
    torch.manual_seed(0)
    model, x = nn.Linear(12, 5).requires_grad_(False), torch.randn(60, 12) + offset
    model.bias -= offset * model.weight.sum(1)
    logits, budgets = model(x), np.linspace(0, 1, 11)
    y = logits.argmax(1)
    slopes = torch.linalg.vector_norm(model.weight[y, None] - model.weight, 2 if norm == 2 else 1, dim=2)
    radius = ((logits.amax(1, keepdim=True) - logits) / slopes).nan_to_num(np.inf).amin(1).numpy()
    found = codim.worst_case(model, x, y, budgets, norm, effort=0.5)
    assert (found.distance > radius - 1e-3).all()
    assert (found.distance <= budgets[:, None])[radius < budgets[:, None] - 1e-3].all()
    assert (codim.predict(model, found.witness) != y.numpy()).all()


class Rounded(nn.Module):
    """Class 1 if the rounded pixels' mean is above a quarter. Its gradient is 0 everywhere."""

    def forward(self, x):
        return x.round().flatten(1).mean(1) - 0.25


@pytest.mark.parametrize("shape", [(16,), (1, 4, 4), (4, 4, 3)])
def test_masked_gradients_are_noticed_and_overcome(shape):
    x, y = np.full((5, *shape), 0.4, np.float32), np.array([0, 0, 0, 0, 1])
    found = codim.worst_case(Rounded(), x, y, [0.05, 0.101], "inf", bounds=(0.39, 1), effort=0.25)
    assert found.stalled.tolist() == [True] * 4 + [False]
    assert np.isinf(found.gradient_distance[:4]).all()
    assert found.distance == pytest.approx([0.1] * 4 + [0], abs=1e-3)
    assert found.witness.min() >= np.float32(0.39)
