"""Nearest-neighbour search against brute force, closed forms and scikit-learn."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_info, threadpool_limits

from codim.datasets.mnist import read_mnist
from codim.geometry.manifolds import Circles, Planes
from codim.models.nearest_neighbor import NearestNeighbor
from codim.neighbors import search as neighbors
from codim.neighbors import tree
from codim.neighbors.screen import Screen


def unlabelled(points):
    return NearestNeighbor(points, np.arange(len(points)))


def squared_distances(points, queries):
    return np.array([np.square(points.astype(float) - query).sum(axis=1) for query in queries])


def assert_matches_brute_force(points, queries, k):
    squares = squared_distances(points, queries)
    expected = np.argsort(squares, axis=1, kind="stable")[:, :k]
    distances, indices = unlabelled(points).neighbors(queries, k)
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_allclose(distances**2, np.take_along_axis(squares, expected, 1), rtol=1e-12)


def decaying_cloud(count, seed, width=96):
    """Points whose variance lies mostly in a few directions, as images' does."""
    return np.random.default_rng(seed).standard_normal((count, width)) * 0.8 ** np.arange(width)


@pytest.mark.parametrize("width", [1, 16], ids=["tree", "screen"])
def test_cancellation(width):
    points = np.repeat(np.float32([[1e4], [1e4 + 1]]), 13, axis=0).repeat(width, axis=1)
    distances, indices = unlabelled(points).neighbors(np.full((1, width), 1e4 + 0.75, np.float32))
    assert (distances.item(), indices.item()) == (0.25 * width**0.5, 13)


def test_a_tree_of_uneven_depth_with_repeats_and_adjacent_floats():
    points = np.concatenate([0.5 ** np.arange(300), np.full(40, 3.0), np.full(40, np.nextafter(3, 4))])[:, None]
    assert_matches_brute_force(points, np.concatenate([points[::7], -points[::50]]), 45)


def test_cancellation_that_centring_cannot_remove():
    rng = np.random.default_rng(0)
    cloud = rng.random((340, 8)) + rng.choice([-1e6, 1e6], (340, 1))
    assert_matches_brute_force(cloud[:300], cloud[300:], 3)


@pytest.mark.parametrize("points", [[[0, 0], [0, 2]], [[0, 2], [0, 0]]])
def test_lowest_index_wins_a_tie(points):
    assert NearestNeighbor(points, ["first", "second"]).predict([[0, 1]]) == ["first"]


@pytest.mark.parametrize(("rows", "threads"), [(1, 1), (7, 2), (1000, 2)])
@pytest.mark.parametrize(("width", "values"), [(3, 5), (9, 2)], ids=["tree", "screen"])
def test_ties_ignore_blocks_and_threads(monkeypatch, rows, threads, width, values):
    monkeypatch.setattr(tree, "_BLOCK_ROWS", rows)
    monkeypatch.setattr(neighbors, "BLOCK_ROWS", rows)
    monkeypatch.setattr(neighbors, "CACHED_SCORES", 0)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    rng = np.random.default_rng(0)
    with threadpool_limits(threads):
        assert_matches_brute_force(
            rng.integers(0, values, (700, width)) * 2, rng.integers(0, 2 * values, (90, width)), 6
        )
        assert all(pool["num_threads"] == threads for pool in threadpool_info() if pool["user_api"] == "blas")


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.data(), st.integers(1, 70), st.integers(1, 6), st.sampled_from([0, 2**20]), st.integers(-100, 100))
def test_small_lattices_at_any_scale(data, count, width, offset, exponent):
    cloud = data.draw(arrays(np.int64, (count + 5, width), elements=st.integers(-3, 3)))
    cloud = (cloud + offset) * 2.0**exponent
    assert_matches_brute_force(cloud[5:], cloud[:5], data.draw(st.integers(1, count)))


@pytest.mark.parametrize("noisy_share", [0, 0.3, 1])
@pytest.mark.parametrize("k", [1, 10])
def test_agrees_with_scikit_learn_near_and_far_from_the_principal_subspace(noisy_share, k):
    rng = np.random.default_rng(2)
    points, queries = decaying_cloud(3000, 0) + 0.1 * rng.random((3000, 96)), decaying_cloud(800, 1)
    queries[rng.random(800) < noisy_share, 48:] += rng.normal(0, 50, 48)
    expected = NearestNeighbors(n_neighbors=k).fit(points).kneighbors(queries)
    distances, indices = unlabelled(points).neighbors(queries, k)
    np.testing.assert_array_equal(indices, expected[1])
    np.testing.assert_allclose(distances, expected[0])


@pytest.mark.parametrize("rank", [None, 4, 40])
@pytest.mark.parametrize("query_scale", [1e-6, 1, 1e6, 1e60])
def test_screens_are_sound(rank, query_scale):
    points = decaying_cloud(200, 0)
    queries = np.concatenate([points[:20], decaying_cloud(20, 1)]) * query_scale
    screen = Screen(points, rank)
    scores, shifts = screen.scores(queries)
    squares = squared_distances(points, queries) / screen.unit**2
    assert np.all(scores + shifts[:, None] <= squares)
    scores, shifts = screen.upper_scores(queries)
    assert np.all(shifts[:, None] - scores >= squares)
    scores, shifts = screen.linear_scores(queries, points[0])
    assert np.all(shifts[:, None] - scores >= queries @ (points - points[0]).T / screen.unit)


@pytest.mark.parametrize("rotated", [False, True])
def test_manifolds_in_high_codimension(rotated):
    rng = np.random.default_rng(0)
    for points in Planes(98).grid(1.0)[0], Circles(99).sample(200)[0]:
        queries = points[::4] + rng.normal(0, 0.1, points[::4].shape)
        rotation = np.linalg.qr(rng.standard_normal((100, 100))).Q if rotated else np.eye(100)
        assert_matches_brute_force((points @ rotation).astype(np.float32), queries @ rotation, 1)


def test_tensors_images_and_label_types():
    images = torch.rand(20, 1, 4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    model = NearestNeighbor(images, torch.arange(20, dtype=torch.int32))
    for queries in images, images.flatten(1).double(), images.bfloat16(), images.tolist():
        labels = model.predict(queries)
        assert labels.dtype == np.int32 and labels.tolist() == list(range(20))


def test_no_queries():
    model = unlabelled(np.eye(3))
    assert model.predict([]).shape == model.predict(np.empty((0, 3))).shape == (0,)
    assert [part.shape for part in model.neighbors(np.empty((0, 3)), 2)] == [(0, 2), (0, 2)]


def test_training_data_is_copied():
    points, labels = np.eye(2), np.arange(2)
    model = NearestNeighbor(points, labels)
    points[:], labels[:] = 0, 0
    assert model.predict(np.eye(2)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: unlabelled(np.empty((0, 2))), "x_train is empty"),
        (lambda: unlabelled([[0], [np.nan]]), "row 1 of x_train holds NaN"),
        (lambda: unlabelled([["a"]]), "real numbers"),
        (lambda: NearestNeighbor(np.eye(2), [0]), "one label per point"),
        (lambda: NearestNeighbor(np.eye(2), [0, np.nan]), "row 1 of y_train is NaN"),
        (lambda: unlabelled([[0, 0], [1, 0]]).predict(np.float32([[0, np.inf]])), "row 0 of x holds NaN"),
        (lambda: unlabelled(np.eye(2)).predict(np.eye(3)), "3 coordinates per point, but .* has 2"),
        (lambda: unlabelled(np.eye(2)).neighbors(np.eye(2), 3), "k must be"),
        (lambda: unlabelled(np.eye(2)).neighbors(np.eye(2), 0), "k must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_light_import_and_one_thread():
    script = """
import sys, threading, numpy
from codim.models.nearest_neighbor import NearestNeighbor
assert not {"torch", "numba", "scipy"} & set(sys.modules)
threading.Thread.start = None
x = numpy.arange(3000.0)
assert (NearestNeighbor(x, x).predict(x) == x).all()
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


@pytest.mark.skipif("CODIM_MNIST_DIR" not in os.environ, reason="needs MNIST")
def test_mnist_accuracy():
    mnist = read_mnist(Path(os.environ["CODIM_MNIST_DIR"]))
    assert np.sum(NearestNeighbor(mnist.x_train, mnist.y_train).predict(mnist.x_test) == mnist.y_test) == 9691
