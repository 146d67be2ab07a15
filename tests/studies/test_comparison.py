import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from codim.analysis.intervals import paired_interval
from codim.analysis.measurement import Measurement
from codim.studies.findings import Comparison, budgets_following, hairline
from codim.studies.measures import suspects
from codim.studies.summary import format_budget


def compared(budgets=None, fail_under=(), accept_attacks=False, **ends):
    """Each model's radii, or its (lower, upper) ends. The last stands for 1-NN."""
    measured = {}
    for name, each in ends.items():
        lower, upper = (np.array(end, float) for end in (each if isinstance(each, tuple) else (each, each)))
        arrays = {"lower": lower, "distance": upper, "correct": upper > 0}
        measured[name] = Measurement(pd.DataFrame([{"method": "solver"}]), arrays)
    return Comparison(
        measured, {"budgets": budgets, "fail_under": fail_under, "accept_attacks": accept_attacks, "norm": "2"}
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(-3, 2), min_size=1, max_size=4), st.floats(-6, 6), st.integers(0, 99))
def test_the_budgets_show_every_models_fall(scales, unit, seed):
    rng = np.random.default_rng(seed)
    radii = [np.r_[0, np.inf, 10 ** (unit + scale) * rng.uniform(0.1, 1, 200)] for scale in scales]
    budgets, logarithmic = budgets_following(radii)
    assert budgets == sorted(set(budgets)) and len(budgets) <= 24
    assert logarithmic == (max(r[2:].max() for r in radii) > 10 * min(np.median(r[2:]) for r in radii))
    for each in radii:
        shares = (each[2:] > np.array(budgets)[:, None]).mean(1)
        assert shares[0] >= 0.5 and shares[-1] == 0 and ((shares > 0) & (shares < 1)).any()


def test_rows_on_a_trees_thresholds_do_not_stretch_the_axis():
    spread = np.linspace(0.1, 1, 70)
    on_thresholds = np.r_[0, np.geomspace(4e-9, 1e-7, 30), spread, np.inf]
    assert hairline(on_thresholds).tolist() == [False] + [True] * 30 + [False] * 71
    assert budgets_following([on_thresholds, 2 * spread]) == budgets_following([spread, 2 * spread])
    assert not any(hairline(each).any() for each in (np.r_[spread, 1e4], 1e-8 * spread, np.zeros(3), np.ones(1)))


def test_a_number_is_exact_only_where_no_row_is_in_doubt():
    comparison = compared([1, 2, 3], open=([0, 1.5, 2.5, 5], [0, 2.5, 2.5, 6]), nearest_neighbor=[1, 1, 1, 1])
    rows = comparison.accuracy.query("model == 'open'")
    assert rows["accuracy"].tolist() == [0.75, 0.75, 0.75, 0.25]
    assert rows["proved_accuracy"].tolist() == [0.75, 0.75, 0.5, 0.25]
    assert rows["kind"].tolist() == ["exact", "exact", "worst_case", "exact"]
    first = comparison.headline.iloc[0]
    assert (first["proved_median_radius"], first["median_radius"], first["median_kind"]) == (2, 2.5, "worst_case")
    assert comparison.at("nearest_neighbor", 1)["accuracy"] == 0  # a tie is not robust


def test_the_headline_stands_where_all_models_differ():
    spread = np.linspace(0.2, 1.8, 100)
    comparison = compared(
        untrained=np.where(np.arange(100) % 10, 0, 0.001),
        natural=0.02 * spread,
        robust=0.05 * spread,
        nearest_neighbor=0.4 * spread,
    )
    untrained, natural, robust, _ = comparison.headline["accuracy"]
    assert comparison.logarithmic and untrained + 0.15 < natural < robust - 0.3
    assert comparison.headline["median_radius"].tolist() == pytest.approx([0, 0.02, 0.05, 0.4])


def test_a_gap_in_clean_accuracy_alone_does_not_take_the_headline_to_a_harmless_budget():
    radii, rows = np.linspace(0.01, 1, 100), np.arange(100)
    constant, poorer = np.where(rows % 10, 0, np.inf), np.where(rows % 5, radii, 0)
    for others in ({"constant": constant, "twin": radii}, {"poorer": poorer}):
        comparison = compared(model=radii, **others, nearest_neighbor=2 * radii)
        assert comparison.headline["accuracy"][0] <= 0.75


def test_differences_are_paired():
    radii = np.linspace(0.005, 0.995, 100)
    comparison = compared([0.5], ahead=radii + 0.08, behind=radii, nearest_neighbor=radii)
    row = comparison.differences.query("model == 'ahead' and other == 'behind' and epsilon == 0.5").iloc[0]
    assert row["difference"] == pytest.approx(0.08) and row["low"] > 0
    assert comparison.at("ahead", 0.5)["low"] < comparison.at("behind", 0.5)["high"]  # apart, they would overlap


@pytest.mark.parametrize(
    ("gained", "lost", "count"), [(0.1, 0.02, 100), (0.3, 0.3, 30), (0.05, 0, 500), (0.6, 0.1, 60)]
)
def test_a_paired_interval_covers_the_truth(gained, lost, count):
    draws = np.random.default_rng(0).choice([1, -1, 0], (1500, count), p=[gained, lost, 1 - gained - lost])
    _, low, high = np.transpose([paired_interval(each > 0, each < 0) for each in draws])
    assert 0.935 < np.mean((low <= gained - lost) & (gained - lost <= high)) < 0.985


@pytest.mark.parametrize("accept_attacks", [False, True])
def test_a_requirement_passes_on_a_proof_at_its_own_budget(accept_attacks):
    ends = {
        "exact": [1, 1, 1, 1, 0.1],
        "enough": ([0.4, 0.4, 0.4, 0.4, 0], [1] * 5),
        "a_row_short": ([0.4, 0.4, 0.4, 0.37, 0], [1] * 5),
        "attacked": ([0] * 5, [1, 1, 1, 1, 0]),
        "attacked-hardened": ([0] * 5, [1, 1, 1, 0.37, 0]),
    }
    found = compared([2], [(0.37, 0.8)], accept_attacks, **ends, nearest_neighbor=[0] * 5).requirements
    assert [each["model"] for each in found] == list(ends)
    assert [(each["proved_accuracy"], each["accuracy"], each["verdict"], each["passed"]) for each in found] == [
        (0.8, 0.8, "proved", True),
        (0.8, 1, "proved", True),
        (0.6, 1, "open", accept_attacks),
        (0, 0.8, "open", accept_attacks),
        (0, 0.6, "refuted", False),
    ]


def test_a_copy_that_diverged_never_passes():
    comparison = compared([2], [(1, 0)], True, given=[3], nearest_neighbor=[3])
    comparison.facts = {"given-hardened": {"status": "diverged"}} | comparison.facts
    assert [(each["verdict"], each["passed"]) for each in comparison.requirements] == [
        ("open", False),
        ("proved", True),
    ]


def test_each_class_is_counted_alone():
    comparison = compared([1], model=[2, 2, 0, 0.5], nearest_neighbor=[2] * 4)
    table = comparison.by_class(np.array(list("bbaa"), object), ["a", "absent", "b"]).query("model == 'model'")
    assert table[["label", "clean_accuracy", "accuracy"]].to_numpy().tolist() == [["a", 0.5, 0], ["b", 1, 1]]


@pytest.mark.parametrize("seed", range(3))
def test_flipped_labels_lead_the_suspects(seed):
    (x, y), rng = load_digits(return_X_y=True), np.random.default_rng(seed)
    flipped, true = rng.choice(len(y), 20, replace=False), y.copy()
    y[flipped] = (y[flipped] + rng.integers(1, 10, 20)) % 10
    rows, _, among = suspects(x.astype(np.float32), y)
    assert np.sum(np.isin(rows[:20], flipped) & (among[:20] == true[rows[:20]])) >= 16


def test_many_rows_are_screened_without_losing_the_suspects():
    rng = np.random.default_rng(0)
    y = np.arange(12_000) % 3
    x = (rng.normal(size=(len(y), 3)) + 12 * np.eye(3)[y]).astype(np.float32)
    y[(flipped := rng.choice(len(y), 10, replace=False))] += 1
    assert set(suspects(x, y % 3)[0]) == set(flipped)


def test_a_budget_reads_as_it_was_typed():
    assert [format_budget(eps) for eps in (8 / 255, 0.2, 1.0, 0.0, 1 / 7)] == ["8/255", "0.2", "1", "0", "0.142857"]
