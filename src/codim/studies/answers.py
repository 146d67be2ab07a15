"""Digests of what a model answers. They notice a change that neither its files nor its attributes show."""

import hashlib
import warnings

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from codim.analysis.measurement import Measurement
from codim.datasets.dataset import Dataset
from codim.imports import digest_of
from codim.jobs.trial import Trial
from codim.models.classifier import Classifier

_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 16, 500, 2**21
_SPREADS = 0.1, 0.5, 2  # of the points off the rows, in each feature's standard deviations
_SIDES = 0.99, 1.01  # of the way to a witness, which itself is so near the boundary that rounding decides its label


def answers_digest(classifier: Classifier, data: Dataset, points: int) -> str:
    """Digest a model's answers on the `points` attacked rows, on some training rows, and on points around those."""
    count = _row_count(data)
    tested = Trial(data, sample=max(points, count)).x  # so that a quick look with fewer points has the same digest
    trained = data.x_train[:: 1 + len(data.x_train) // count]
    generator, deviation = np.random.default_rng(0), trained.std(0)
    if data.fixed is not None:
        deviation[data.fixed] = 0
    around = [trained + spread * deviation * generator.standard_normal(trained.shape, "f4") for spread in _SPREADS]
    # The order of a sum, and so its last bits, depends on the number of threads.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        answers = [_answers(classifier, x) for x in (tested, trained)]
        try:
            answers += [_answers(classifier, _in_bounds(x, data)) for x in around]
        except Exception as error:  # an encoder refuses a number between two of its categories
            answers.append(type(error).__name__)
    return digest_of(answers)


def boundary_digest(classifier: Classifier, data: Dataset, found: Measurement) -> str:
    """Digest a model's labels just short of the witnesses that were `found`, and just beyond them."""
    distance = found.per_point["distance"]
    fooled = (distance > 0) & np.isfinite(distance)
    if not fooled.any():
        return digest_of([])
    clear_of_rounding = fooled & (distance > np.median(distance[fooled]) / 10)
    chosen = np.flatnonzero(clear_of_rounding)[: _row_count(data)]
    x = data.x_test[found.per_point["rows"][chosen]]
    change = found.per_point["witness"][chosen].reshape(x.shape) - x
    return digest_of([_labels(classifier, _in_bounds(x + side * change, data)) for side in _SIDES])


def still_holds(classifier: Classifier, data: Dataset, found: Measurement) -> bool:
    """Check that the model's boundary still lies where an earlier measurement `found` it."""
    return bool(boundary_digest(classifier, data, found) == found.table["boundary"].iloc[0])


def _answers(classifier: Classifier, x: NDArray) -> str:
    """Digest labels and scores. A forest's threads add its float64 scores in any order, which float32 hides."""
    labels = _labels(classifier, x)
    scores = classifier.scores(x).float().numpy().tobytes() if classifier.has_scores else b""
    return digest_of([labels, hashlib.sha256(scores).hexdigest()])


def _labels(classifier: Classifier, x: NDArray) -> list[str]:
    return list(map(str, classifier.predict(x).tolist()))


def _in_bounds(x: NDArray, data: Dataset) -> NDArray:
    return x if data.bounds is None else x.clip(*data.bounds).astype(x.dtype)


def _row_count(data: Dataset) -> int:
    """Choose how many rows to ask about: fewer if they are large images."""
    return int(np.clip(_MOST_VALUES // data.x_train[0].size, _FEWEST_ROWS, _MOST_ROWS))
