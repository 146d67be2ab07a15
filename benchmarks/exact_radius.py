"""Exact radii beside a plain 1-NN prediction: `CODIM_MNIST_DIR=FOLDER python benchmarks/exact_radius.py`.

Times are wall-clock and include building the index. OMP_NUM_THREADS sets the threads.
"""

import numpy as np
from neighbors import flat_mnist, peak_gigabytes, timed
from numpy.typing import NDArray

from codim.certify.brackets import exact_radius
from codim.certify.radius import Radius
from codim.geometry.norms import NormLike
from codim.kernels import thread_count
from codim.models.nearest_neighbor import NearestNeighbor


def chunked_numpy(points: NDArray, labels: NDArray, x: NDArray) -> NDArray:
    """The yardstick: a float32 product, with no care for rounding or ties."""
    half_squares, nearest = np.einsum("ij,ij->i", points, points) / 2, []
    for start in range(0, len(x), 500):
        scores = x[start : start + 500] @ points.T
        scores -= half_squares
        nearest.append(scores.argmax(axis=1))
    return labels[np.concatenate(nearest)]


def certify(points: NDArray, labels: NDArray, x: NDArray, y: NDArray, norm: NormLike) -> Radius:
    return exact_radius(NearestNeighbor(points, labels), x, y, norm, None if norm == 2 else (0, 1))


def main() -> None:
    points, labels, x, y = flat_mnist()
    certify(points[:99], labels[:99], points[:1], labels[:1], 2)  # Compile, or load the compiled code.
    yardstick, _ = timed(chunked_numpy, points, labels, x)
    print(f"Chunked NumPy prediction of {len(x)} images, {thread_count()} threads: {yardstick:.2f} s")

    cases: list[tuple[str, NormLike, int, int]] = [("L2", 2, len(x), 10), ("L∞ in [0, 1]", "inf", 1000, 15)]
    for name, norm, count, target in cases:
        seconds, found = timed(certify, points, labels, x[:count], y[:count], norm)
        ratio = (seconds / count) / (yardstick / len(x))
        print(
            f"{name}, {count} images: {seconds:.1f} s, {ratio:.1f}x per image (target {target}x),"
            f" mean radius {found.radius[found.status == 'ok'].mean():.4f}, {found.failed.sum()} failed"
        )

    print("Milliseconds an image by training-set size, on 300 images")
    for name, norm, _, _ in cases:
        sizes = (len(points) // 4, len(points) // 2, len(points))
        times = {size: timed(certify, points[:size], labels[:size], x[:300], y[:300], norm)[0] for size in sizes}
        print(f"{name}:", ", ".join(f"{size}: {seconds / 300 * 1e3:.1f}" for size, seconds in times.items()))
    print(f"Peak memory {peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    main()
