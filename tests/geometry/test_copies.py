import numpy as np
import pytest
from scipy.spatial.distance import cdist

import codim
from codim.geometry import separation


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("colliding", [False, True])
def test_first_copies_match_a_look_at_every_pair(dtype, colliding, monkeypatch):
    if colliding:
        monkeypatch.setattr(separation, "_hashes", lambda points: (points[:, 0] > 0).astype(np.uint64))
    x = np.asfortranarray(np.random.default_rng(0).choice([-1, -0.0, 0.0, 1, 0.1], (200, 4)), dtype)
    np.testing.assert_array_equal(separation.first_copies(x), (x[:, None] == x).all(2).argmax(1))


@pytest.mark.parametrize("copied", [30, 600])
@pytest.mark.parametrize(
    "rounded",
    [
        lambda x: (x.astype(np.float32), np.nextafter(x.astype(np.float32), np.float32(np.inf))),
        lambda x: (x, x.astype(np.float32)),
        lambda x: (x + 1e6, np.nextafter(x + 1e6, 0)),
        lambda x: (x, x * 3 / 7 * 7 / 3),
    ],
)
def test_rows_repeated_up_to_rounding_count_once(rounded, copied):
    rng = np.random.default_rng(0)
    x, copies = rounded(rng.normal(size=(600, 5)) @ rng.normal(size=(5, 30)))
    assert codim.intrinsic_dimension(np.concatenate([x, copies[:copied]])) == codim.intrinsic_dimension(x)


def test_a_large_column_does_not_merge_rows_that_differ_in_a_small_one():
    x = np.random.default_rng(0).random((300, 3), np.float32) * np.float32([0, 1e-3, 1e-3]) + np.float32([1e7, 0, 0])
    assert codim.intrinsic_dimension(x).points == 300


@pytest.mark.parametrize("dimension", [2, 5, 12])
@pytest.mark.parametrize(
    "copies",
    [
        lambda x, rng: x[:60].round(4),
        lambda x, rng: x.round(3),
        lambda x, rng: x[:300].astype(np.float16),
        lambda x, rng: np.r_[x[:60].round(6), x[-60:].round(3)],
        lambda x, rng: rng.normal(np.tile(x, (4, 1)), 1e-4),
    ],
    ids=["some", "all", "half precision", "two roundings", "jitter"],
)
def test_rounded_and_jittered_copies_leave_the_dimension_alone(dimension, copies):
    rng = np.random.default_rng(0)
    x = rng.random((600, dimension)) @ rng.normal(size=(dimension, 20))
    clean, found = codim.intrinsic_dimension(x), codim.intrinsic_dimension(np.r_[x, copies(x, rng)])
    assert found.mle.value == pytest.approx(clean.mle.value, rel=0.03)
    assert found.two_nn.value == pytest.approx(clean.two_nn.value, rel=0.07)


@pytest.mark.parametrize("dimension", [1, 2, 3, 8])
@pytest.mark.parametrize("spread", [np.positive, np.exp], ids=["normal", "heavy tails"])
def test_no_row_of_clean_data_is_taken_for_a_copy(dimension, spread):
    x = spread(np.random.default_rng(0).normal(size=(500, dimension)))
    gaps = np.sort(cdist(x, x))[:, 1:21]
    expected = 19 / np.log(gaps[:, -1:] / gaps).sum(1).mean()
    # On a line, two rows can agree up to the last bits of a float32, and then count once.
    tolerance = 2e-3 if dimension == 1 else 1e-6
    assert codim.intrinsic_dimension(np.tile(x, 2)).mle.value == pytest.approx(expected, rel=tolerance)
