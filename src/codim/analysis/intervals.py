"""95% confidence intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit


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


def paired_interval(first: ArrayLike, second: ArrayLike) -> Interval:
    """Bonett and Price's (2012) interval for the difference of two shares, from each point's two outcomes (n,)."""
    change = np.asarray(first, int) - np.asarray(second, int)
    total = len(change) + 2
    gained, lost = (np.sum(change > 0) + 1) / total, (np.sum(change < 0) + 1) / total
    half = ndtri(0.975) * np.sqrt((gained + lost - (gained - lost) ** 2) / total)
    return Interval(float(change.mean()), *np.clip([gained - lost - half, gained - lost + half], -1, 1).tolist())
