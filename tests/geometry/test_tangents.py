import numpy as np
import pytest
from scipy.spatial.distance import cdist

import codim

SHAPES = {
    "noise": lambda x: x,
    "tiny": lambda x: x * 1e-30,
    "fading": lambda x: x * 0.88 ** np.arange(x.shape[1]),
    "too flat": lambda x: x[:, :10] @ x[:10],
    "far clusters": lambda x: x + 1e7 * (np.arange(len(x)) % 2)[:, None],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("width", "count"), [(200, 1), (300, 8), (100, 8)])
def test_angles_in_large_patches_match_a_singular_value_decomposition(shape, width, count):
    rng = np.random.default_rng(0)
    x, vectors = SHAPES[shape](rng.normal(size=(320, width))), rng.normal(size=(4, count, width))
    expected = np.empty((4, count))
    for row, patch in enumerate(x[np.argsort(cdist(x[:count], x))[:, :150]]):
        _, values, axes = np.linalg.svd(patch - patch.mean(0), full_matrices=False)
        vectors[1:, row] = axes[0] + axes[60], axes[50], np.zeros(width)
        along = np.linalg.norm(vectors[:, row] @ axes[:50][values[:50] > 1e-5 * values[0]].T, axis=1)
        expected[:, row] = np.degrees(np.arcsin(along / [*np.linalg.norm(vectors[:3, row], axis=1), np.nan]))
    found = codim.normal_angles(x, np.zeros(320), x[:count], np.zeros(count), vectors, 50)
    np.testing.assert_allclose(found, expected, atol=0.01)
