"""95% confidence intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def mean_interval(values: ArrayLike) -> Interval:
    """Student's interval for a mean. It takes two values to have one: otherwise its ends are NaN."""
    sample = np.asarray(values, float)
    if len(sample) < 2:
        return Interval(float(sample[0]) if len(sample) else np.nan, np.nan, np.nan)
    mean = float(sample.mean())
    half = float(stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / np.sqrt(len(sample)))
    return Interval(mean, mean - half, mean + half)


def share_interval(count: int, total: int) -> Interval:
    """Clopper and Pearson's exact interval for `count` out of `total`."""
    low = betaincinv(count, total - count + 1, 0.025) if count > 0 else 0.0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1.0
    return Interval(count / total, float(low), float(high))


def accuracy_interval(accuracies: ArrayLike, n_points: int) -> Interval:
    """Over retrainings where there are several, and otherwise over the one model's test points."""
    shares = np.asarray(accuracies, float)
    if len(shares) == 1:
        return share_interval(round(shares[0] * n_points), n_points)
    return Interval(*np.clip(mean_interval(shares), 0, 1).tolist())
