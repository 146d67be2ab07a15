"""Exact 1-NN beside scikit-learn and faiss: `CODIM_MNIST_DIR=FOLDER python benchmarks/neighbors.py`.

Times are wall-clock and include building the index. OMP_NUM_THREADS sets the threads of all three.
"""

import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.datasets.mnist import read_mnist
from codim.kernels import thread_count
from codim.models.nearest_neighbor import NearestNeighbor


def timed[Result](work: Callable[..., Result], *arguments: Any) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def flat_mnist() -> tuple[NDArray, NDArray, NDArray, NDArray]:
    if "CODIM_MNIST_DIR" not in os.environ:
        sys.exit("Set CODIM_MNIST_DIR to a folder that holds MNIST's four IDX files.")
    mnist = read_mnist(Path(os.environ["CODIM_MNIST_DIR"]))
    return mnist.x_train.reshape(-1, 784), mnist.y_train, mnist.x_test.reshape(-1, 784), mnist.y_test


def with_codim(points: NDArray, labels: NDArray, x: NDArray) -> NDArray:
    return NearestNeighbor(points, labels).predict(x)


def peers() -> dict[str, Callable[[NDArray, NDArray, NDArray], NDArray]]:
    """Imported late, so that they don't count towards codim's memory."""
    import faiss
    from sklearn.neighbors import KNeighborsClassifier

    return {
        "scikit-learn": lambda points, labels, x: KNeighborsClassifier(1).fit(points, labels).predict(x),
        "faiss": lambda points, labels, x: labels[faiss.knn(x, points, 1)[1][:, 0]],
    }


def main() -> None:
    points, labels, x, y = flat_mnist()
    with_codim(points[:9], labels[:9], x[:1])  # Compile, or load the compiled code.
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), x.shape)
    ours = {eps: timed(with_codim, points, labels, (x + eps * signs).clip(0, 1)) for eps in (0, 0.1, 0.3, 0.5)}
    print(f"MNIST, {len(x)} × {len(points)}, {thread_count()} threads; codim's peak {peak_gigabytes():.2f} GB")
    # Both peers search MNIST by brute force, so noise would not change their times.
    theirs = {name: timed(peer, points, labels, x) for name, peer in peers().items()}
    for name, (seconds, predicted) in theirs.items():
        print(f"{name:18}{seconds:6.2f} s  accuracy {np.mean(predicted == y):.4f}")
    fastest = min(seconds for seconds, _ in theirs.values())
    for eps, (seconds, predicted) in ours.items():
        accuracy = np.mean(predicted == y)
        print(f"codim, noise ±{eps:<4}{seconds:6.2f} s  accuracy {accuracy:.4f}  {fastest / seconds:.1f}x")


if __name__ == "__main__":
    main()
