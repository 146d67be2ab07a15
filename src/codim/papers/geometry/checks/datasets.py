"""Variants of the synthetic data that take away one accident of its construction."""

from dataclasses import replace

import numpy as np

from codim.datasets.dataset import Dataset
from codim.datasets.synthetic import spheres
from codim.geometry.manifolds import Planes


def rotated_circles(codim: int, samples: int, seed: int = 0) -> Dataset:
    """Circles in a uniformly random plane, so that no coordinate is always zero."""
    data = spheres(1, codim, samples, seed)
    basis, triangle = np.linalg.qr(np.random.default_rng([seed, 1]).standard_normal((codim + 1, 2)))
    frame = (basis * np.sign(triangle.diagonal())).T.astype(np.float32)
    return replace(data, x_train=data.x_train[:, :2] @ frame, x_test=data.x_test[:, :2] @ frame)


def staggered_planes(codim: int, cover: float) -> Dataset:
    """Planes whose grids are half a cell apart. Each plane's test points are the centres of its own cells."""
    planes = Planes(codim)
    (centres, centre_labels), (vertices, vertex_labels) = planes.cell_centres(cover), planes.grid(cover)
    lower, upper = centres[centre_labels == 0], vertices[vertex_labels == 1]
    x_test, y_test = np.concatenate([lower, upper]), np.repeat([0, 1], [len(lower), len(upper)])
    return Dataset(*planes.grid(cover, staggered=True), x_test, y_test)
