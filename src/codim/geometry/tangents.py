"""Angles to a normal space that is estimated from samples (section 8.2, without the true manifold)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigvalsh_tridiagonal, get_lapack_funcs, lapack

from codim.geometry.norms import check_whole
from codim.kernels import thread_count
from codim.neighbors.search import NeighborSearch
from codim.points import as_array, as_labels, as_points

_PATCH_VALUES = 2**17  # in one batch, so that it stays in the cache
_STEP_VALUES = 2**30  # in the patches of one search, so that Ctrl-C is soon heard
_LARGE_PATCH, _MOST_SHARED_ROWS, _GRAM_COLUMNS = 128, 6000, 256
_STEP, _REACH = 0.45, 1e9  # of the integral in `_main_lengths`; each leaves a relative error near 1e-9


def normal_angles(x_train: Any, y_train: Any, x: Any, y: Any, vectors: Any, dimension: int) -> NDArray:
    """Estimate how directly each of the `vectors` leaves the data's manifold, as an angle from 0 to 90 degrees.

    At 0 a vector is normal to the manifold, and at 90 it runs along it. Near each point, the manifold is taken to be
    spanned by the main directions of the nearest training points of that point's class.

    Args:
        x_train, y_train: The training points (N, ...) and their labels (N,).
        x, y: The points (n, ...) that the vectors start from, and their labels (n,).
        vectors: One for each point, such as `x_adv - x`; or a stack (m, n, ...) of such arrays.
        dimension: The manifold's dimension, for example from `intrinsic_dimension`.

    Returns:
        The angles (n,) or (m, n). A zero vector gives NaN, as does a class of at most `dimension` training points.
    """
    check_whole("dimension", dimension)
    samples, vectors = as_points(x_train, "x_train"), as_array(vectors)
    points = as_points(x, "x", samples.shape[1])
    sample_labels, labels = as_labels(y_train, "y_train", len(samples)), as_labels(y, "y", len(points))
    stack = vectors.reshape(-1, *points.shape)
    along = np.full(stack.shape[:2], np.nan)
    for label in np.unique(labels):
        members, rows = samples[sample_labels == label], np.flatnonzero(labels == label)
        if len(members) <= dimension:
            continue
        search = NeighborSearch(members)  # its constant columns have no part in a tangent
        count, width = min(len(members), max(20, 3 * dimension)), search.points.shape[1]
        steps = np.array_split(rows, min(len(rows), 1 + len(rows) * count * width // (_STEP_VALUES * thread_count())))
        nearest = np.concatenate([search.nearest(points[step], count) for step in steps])
        lengths_of, size = _tangent_lengths, 1 + _PATCH_VALUES // (count * max(count, width))
        if _LARGE_PATCH <= count <= 2 * width:
            shared = len(np.unique(nearest))
            is_worth_sharing = shared <= _MOST_SHARED_ROWS and shared**2 < len(rows) * count**2
            lengths_of, size = _large_tangent_lengths, len(rows) if is_worth_sharing else 1
        for first in range(0, len(rows), size):
            block = slice(first, first + size)
            moves = stack[:, rows[block]].compress(search.varies, axis=2).transpose(1, 2, 0)
            along[:, rows[block]] = lengths_of(search.points, nearest[block], moves, dimension).T
    with np.errstate(invalid="ignore"):
        lengths = np.sqrt(np.einsum("mnd,mnd->mn", stack, stack, dtype=float))
        angles = np.degrees(np.arcsin(np.minimum(along / lengths, 1)))
    return angles if vectors.ndim > as_array(x).ndim else angles[0]


def _tangent_lengths(points: NDArray, nearest: NDArray, moves: NDArray, count: int) -> NDArray:
    """The lengths (n, m) of `moves` (n, d, m) along at most `count` main directions of `points[nearest]` (n, k, d)."""
    patches = points[nearest]
    centred = patches - patches.mean(1, dtype=float, keepdims=True)
    wide = centred.shape[2] > centred.shape[1]  # the smaller of the two Gram matrices will do
    variances, axes = np.linalg.eigh(centred @ centred.mT if wide else centred.mT @ centred)
    variances, axes = variances[:, -count:, None], axes[:, :, -count:].mT
    kept = variances > 1e-10 * variances[:, -1:]
    parts = axes @ (centred @ moves) / np.sqrt(np.where(kept, variances, 1)) if wide else axes @ moves
    return np.linalg.norm(parts * kept, axis=1)


def _large_tangent_lengths(points: NDArray, nearest: NDArray, moves: NDArray, count: int) -> NDArray:
    """Compute `_tangent_lengths` for large patches, which overlap, by cutting their inner products from one matrix."""
    shared, places = np.unique(nearest, return_inverse=True)
    gram, products = np.zeros((len(shared), len(shared))), np.zeros((len(moves), moves.shape[2], len(shared)))
    for first in range(0, points.shape[1], _GRAM_COLUMNS):  # in short calls, between which Ctrl-C is heard
        columns = slice(first, first + _GRAM_COLUMNS)
        part = points[shared, columns].astype(float)
        part -= part.mean(0)
        gram += part @ part.T
        products += np.tensordot(moves[:, columns], part, (1, 1))
    lengths = np.empty(products.shape[:2])
    for row, patch in enumerate(np.sort(places)):
        own, parts = gram[patch].take(patch, 1), products[row][:, patch].T
        means = own.mean(0)
        offset = means.sum()  # the eigenvalue that centring cancels
        means -= means.mean() / 2
        own -= means
        own -= means[:, None]
        found = _main_lengths(own, parts - parts.mean(0), count, offset)
        lengths[row] = _tangent_lengths(points, nearest[[row]], moves[[row]], count)[0] if found is None else found
    return lengths


def _main_lengths(gram: NDArray, products: NDArray, count: int, offset: float) -> NDArray | None:
    """Compute √Σ (u·b)²/λ over the `count` largest eigenpairs (λ, u) of `gram` (k, k), for b in `products` (k, m).

    No eigenvector is formed. For a `cut` between those eigenvalues and the others, the sum is the integral of
    Re bᵀ(gram − z)⁻¹b / πz over z = cut + it, t > 0, which costs little once `gram` is tridiagonal. The result is as
    accurate as the gap at the cut is wide. That decides the precision, and gives None if no precision will do.
    """
    size, unit = len(gram), gram.diagonal().max() or 1.0
    for dtype in (np.float32, np.float64):
        reduce, reflect = get_lapack_funcs(("sytrd", "ormqr"), dtype=dtype)
        scaled = np.divide(gram, unit, np.empty(gram.shape, dtype), casting="same_kind").T
        # The upper triangle reduces faster. In reverse order, its results have the form that `reflect` takes.
        reflectors, diagonal, beside, factors = map(np.flip, reduce(scaled, lwork=16 * size, overwrite_a=True)[:4])
        diagonal, beside = diagonal.astype(float), beside.astype(float)
        below, above = eigvalsh_tridiagonal(diagonal, beside, "i", (size - count - 1, size - count))
        largest = diagonal.max() + 2 * np.abs(beside).max()  # bounds the eigenvalues
        if above - below > np.finfo(dtype).eps ** 0.6 * largest + 1e-10 * offset / unit:
            break
    else:
        return None
    scales = np.abs(products).max(0) + np.finfo(float).tiny
    turned = products[::-1] / scales
    turned[1:] = reflect("L", "T", reflectors[1:, :-1], factors, turned[1:], products.shape[1])[0]
    gap = (above - below) / 2
    steps = np.arange(_STEP / 2, np.log(_REACH * largest / gap), _STEP)
    total = np.zeros(products.shape[1])
    for z, weight in zip(below + gap + 1j * gap * np.sinh(steps), gap * np.cosh(steps) * _STEP / np.pi, strict=True):
        total += weight * ((turned * lapack.zgtsv(beside, diagonal - z, beside, turned)[3]).sum(0) / z).real
    return scales * np.sqrt(np.maximum(total, 0) / unit)
