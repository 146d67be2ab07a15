"""`codim.worst_case` beside ART's HopSkipJump, on models that give only labels. Needs the `bench` extra.

ART gets its default 50 iterations, large batches, and the nearest training row of another class to start from.
With MNIST's folder in CODIM_MNIST_DIR, there is a model of 784 features too.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable

import numpy as np
from art.attacks.evasion import HopSkipJump
from art.estimators.classification import BlackBoxClassifier
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVC
from timing import one_core

import codim

Predict = Callable[[NDArray], NDArray]


def ours(predict: Predict, x: NDArray, y: NDArray, train: NDArray, norm: float) -> NDArray:
    return codim.worst_case(predict, x, y, norm=norm, bounds=(0, 1), others=train).witness


def theirs(predict: Predict, x: NDArray, y: NDArray, train: NDArray, norm: float) -> NDArray:
    labels = predict(train)
    starts = train[np.where(labels == y[:, None], np.inf, cdist(x, train)).argmin(1)]
    one_hot = np.eye(labels.max() + 1)
    box = BlackBoxClassifier(lambda points: one_hot[predict(points)], x.shape[1:], len(one_hot), (0, 1))
    np.random.seed(0)  # noqa: NPY002 (ART draws from it)
    return HopSkipJump(box, batch_size=10_000, norm=norm, verbose=False).generate(x, x_adv_init=starts)


def compare(name: str, model: object, data: tuple[NDArray, NDArray], count: int) -> None:
    order = np.random.default_rng(0).permutation(len(data[0]))
    x, train = np.split(minmax_scale(data[0])[order].astype(np.float32).clip(0, 1), [count])
    model.fit(train, data[1][order[count:]])
    y, asked = model.predict(x), []

    def predict(points: NDArray) -> NDArray:
        asked.append(len(points))
        return model.predict(points)

    for norm in (2, np.inf):
        results = []
        for attack in (ours, theirs):
            asked.clear()
            start = time.process_time()
            points = attack(predict, x, y, train, norm)
            seconds = time.process_time() - start
            # A point on the boundary may round either way, so both are judged a little beyond it.
            fooled = (model.predict(points) != y) | (model.predict((x + 1.001 * (points - x)).clip(0, 1)) != y)
            distance = np.where(fooled, np.linalg.norm(points - x, norm, axis=1), np.inf)
            results.append((np.median(distance), sum(asked) // count, seconds))
        (near, few, quick), (far, many, slow) = results
        print(
            f"| {name}, {x.shape[1]} features | {'L2' if norm == 2 else 'L∞'} | {near:.3g} | {far:.3g} "
            f"| {few:,} | {many:,} | {quick:.2g} | {slow / quick:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20)
    rows = parser.parse_args().rows
    one_core()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Model | Norm | Median distance | ART's | Queries a row | ART's | Seconds | Ratio |\n" + "|---" * 8 + "|")
    cancer, digits = load_breast_cancer(return_X_y=True), load_digits(return_X_y=True)
    compare("Logistic regression", LogisticRegression(alpha=0.01, max_iter=1000), cancer, rows)
    compare("Gradient boosting", GradientBoostingClassifier(random_state=0), cancer, rows)
    compare("Random forest", RandomForestClassifier(30, random_state=0), digits, rows)
    compare("RBF SVM", SVC(), cancer, rows)
    if folder := os.environ.get("CODIM_MNIST_DIR"):
        mnist = codim.read_mnist(folder)
        images = mnist.x_train[:5000].reshape(5000, -1), mnist.y_train[:5000]
        compare("Two hidden layers", MLPClassifier((64, 64), max_iter=15, random_state=0), images, rows)
