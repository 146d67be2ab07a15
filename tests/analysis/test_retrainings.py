import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from codim.analysis.intervals import mean_interval, share_interval
from codim.analysis.retrainings import over_networks_and_points, over_points
from codim.papers.geometry.mnist.quantities import lead

RUNS = 1000
# The standard error of a coverage of 0.95 over that many runs is 0.007.
LEAST_COVERAGE = 0.93


def accuracies(rng, level, spread, networks, points):
    """(RUNS, networks) accuracies and their true mean. A network is right if its skill beats the point's hardness."""
    skill, hardness = rng.normal(level, spread, (RUNS, networks, 1)), rng.normal(size=(RUNS, 1, points))
    luck = rng.normal(0, 0.3, (RUNS, networks, points))
    return (skill + luck > hardness).mean(2), ndtr(level / np.sqrt(1 + 0.3**2 + spread**2))


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for _, low, high in intervals])


@pytest.mark.parametrize(
    ("level", "spread", "networks"), [(0, 0, 3), (0, 0.1, 3), (-0.5, 0.4, 3), (1.5, 0.05, 10), (3, 0.2, 3), (-4, 0, 2)]
)
def test_the_interval_covers_the_mean_over_networks_and_points(level, spread, networks):
    runs, truth = accuracies(np.random.default_rng(0), level, spread, networks, 200)
    assert coverage((over_networks_and_points(run, 200) for run in runs), truth) >= LEAST_COVERAGE


def test_neither_source_of_error_is_enough_alone():
    alike, truth = accuracies(np.random.default_rng(0), 0, 0, 3, 200)
    assert coverage(map(mean_interval, alike), truth) < 0.8
    assert coverage((over_points(run, 600) for run in alike), truth) < 0.85
    unlike, truth = accuracies(np.random.default_rng(0), 0, 0.4, 3, 200)
    assert coverage((over_points(run, 200) for run in unlike), truth) < 0.8


@given(st.lists(st.integers(0, 20), min_size=1, max_size=5))
def test_it_is_never_narrower_than_either_source_allows(counts):
    shares = np.divide(counts, 20)
    value, low, high = over_networks_and_points(shares, 20)
    assert 0 <= low <= value <= high <= 1 and value == pytest.approx(shares.mean())
    if len(set(counts)) == 1:
        assert (value, low, high) == pytest.approx(share_interval(counts[0], 20))
    else:
        for alone in over_points(shares, 20), np.clip(mean_interval(shares), 0, 1):
            assert low <= alone[1] and alone[2] <= high


def test_a_lead_is_paired_by_seed_and_covers_the_true_one():
    def rows(shares, seeds=range(3)):
        return pd.DataFrame({"seed": seeds, "accuracy": shares, "n_points": 500})

    rng = np.random.default_rng(0)
    skill = rng.normal(0, 0.3, (300, 3, 1))
    own = skill + rng.normal(0.4, 0.1, skill.shape)
    first, second = ((level > rng.normal(size=(300, 1, 500))).mean(2) for level in (own, skill))
    leads = [lead(rows(a[::-1], [2, 1, 0]), rows(b)) for a, b in zip(first, second, strict=True)]
    assert coverage(leads, ndtr(0.4 / np.sqrt(1 + 0.3**2 + 0.1**2)) - 0.5) >= LEAST_COVERAGE
    assert np.mean([high - low for _, low, high in leads]) < 0.3  # unpaired, it is over twice that
    assert lead(rows([0.8], [np.nan]), rows([0.2, 0.3, 0.4])).value == pytest.approx(0.5)
