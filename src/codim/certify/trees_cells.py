"""Cut each feature's axis where a tree ensemble's splits change sides, in the units and precision of the points."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.engines.tree_bound import LEAF
from codim.models.preprocessing import Slopes, Unreadable
from codim.models.trees import Ensemble

_TINY = 2.0**-120  # Smaller magnitudes count as 0, since a processor may be set to flush them.


class Cells(NamedTuple):
    """The cells of the free features that some split depends on. They are numbered through all those features."""

    features: NDArray  # (f,): their indices in a point
    owner: NDArray  # (cells,): an index into `features`
    least: NDArray  # (cells,): the least value in it
    most: NDArray
    feature: NDArray  # (nodes,): as `Contest.feature`
    cut: NDArray  # (nodes,): the last cell that goes left
    constant: NDArray  # the splits whose side no change can alter

    def holding(self, points: NDArray) -> NDArray:
        """The cells (n, f) of `points` (n, d)."""
        starts = np.searchsorted(self.owner, np.arange(len(self.features) + 1))
        cells = np.empty((len(points), len(self.features)), np.int64)
        for place, feature in enumerate(self.features):
            first = starts[place]
            cells[:, place] = first + np.searchsorted(self.most[first : starts[place + 1]], points[:, feature])
        return cells


def cells_of(
    trees: Ensemble, slopes: Slopes, free: NDArray, numbers: Callable[[NDArray], NDArray], x: NDArray
) -> Cells:
    """Cut the `free` features (d,) into cells. `numbers` takes points like `x` (d,) to what the trees compare."""
    matrix = slopes.matrix.multiply(free).tocsr()
    matrix.eliminate_zeros()
    splits = np.flatnonzero(trees.column >= 0)
    moves = np.diff(matrix.indptr)[trees.column[splits]]
    moving, constant = splits[moves > 0], splits[moves == 0]
    if moves.max(initial=0) > 1 or (matrix.data[matrix.indptr[trees.column[moving]]] < 0).any():
        raise Unreadable("its trees split on mixtures of features")
    # As complex numbers, pairs sort by their first part and then their second.
    tests, test_of = np.unique(
        trees.column[moving] + 1j * trees.threshold[moving].clip(-1e300, 1e300), return_inverse=True
    )
    columns = tests.real.astype(int)
    sources, gains = matrix.indices[matrix.indptr[columns]], matrix.data[matrix.indptr[columns]]
    edges = _last_to_the_left(numbers, x, columns, tests.imag, sources, gains)
    cuts, cut_of = np.unique(sources + 1j * edges.astype(float), return_inverse=True)
    features, owner = np.unique(cuts.real.astype(int), return_inverse=True)
    left_cell = np.arange(len(cuts)) + owner
    least, most = (np.full(len(cuts) + len(features), end) for end in (-np.inf, np.inf))
    most[left_cell], least[left_cell + 1] = cuts.imag, np.nextafter(cuts.imag.astype(x.dtype), x.dtype.type(np.inf))
    least[left_cell[cuts.imag == 0] + 1], least[left_cell[cuts.imag == -_TINY] + 1] = _TINY, 0
    feature, cut = np.full(len(trees.column), LEAF), np.zeros(len(trees.column), np.int64)
    feature[moving], cut[moving] = owner[cut_of[test_of]], left_cell[cut_of[test_of]]
    feature[constant] = -2 - np.arange(len(constant))
    owners = np.repeat(np.arange(len(features)), np.bincount(owner) + 1)
    return Cells(features, owners, least, most, feature, cut, constant)


def _last_to_the_left(
    numbers: Callable[[NDArray], NDArray],
    x: NDArray,
    columns: NDArray,
    thresholds: NDArray,
    sources: NDArray,
    gains: NDArray,
) -> NDArray:
    """Find the greatest value of each test's source feature that passes the test.

    A point often lies exactly on a threshold, where rounding in any step decides its side. So the slope only says
    roughly where to look, and bisection through the model's own steps finds the very float.
    """
    at_x = np.nan_to_num(numbers(x[None])[0, columns])
    # A split between all numbers and the missing ones has an enormous threshold, which no point gets near.
    remote = np.abs(thresholds) > 1e30
    change = (np.where(remote, at_x, thresholds) - at_x) / gains
    guess, doubt = x[sources] + change, 1e-5 * (np.abs(x[sources]) + np.abs(change) + (np.abs(at_x) + 1) / gains)
    order = np.argsort(sources, kind="stable")
    rows = np.empty(len(sources), int)  # each probe tests one threshold of every feature
    rows[order] = np.arange(len(sources)) - np.searchsorted(sources[order], sources[order])
    probes = np.tile(x, (rows.max(initial=0) + 1, 1))

    def passes(ranks: NDArray) -> NDArray:
        probes[rows, sources] = _flip_bits(ranks).view(x.dtype)
        return numbers(probes)[rows, columns] <= thresholds

    low, high = (_flip_bits((guess + side * doubt).astype(x.dtype).view(f"i{x.itemsize}")) for side in (-1, 1))
    if not (remote | (passes(low) & ~passes(high))).all():
        raise Unreadable("its splits are not where its steps should put them")
    while ((middle := (low >> 1) + (high >> 1) + (low & high & 1)) > low).any():
        passed = passes(middle)
        low, high = np.where(passed, middle, low), np.where(passed, high, middle)
    edges = _flip_bits(low).view(x.dtype)
    edges = np.where(np.abs(edges) < _TINY, -_TINY * (low < 0), edges)
    return np.where(remote, np.sign(thresholds) * 1e30, edges).astype(x.dtype)


def _flip_bits(bits: NDArray) -> NDArray:
    """Turn floats' bits into integers that sort as the floats do, and back."""
    return np.where(bits < 0, np.iinfo(bits.dtype).min - bits, bits)
