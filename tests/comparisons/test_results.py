"""A comparison's data, curves, table and figure."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import codim
from codim.comparisons.datasets import grid, own_manifold, sample
from codim.comparisons.plot import comparison_panels, with_intervals
from codim.datasets.dataset import Dataset
from codim.errors import UserError
from codim.jobs.attacking import gradient_sweep
from codim.jobs.radii import robust_accuracy
from codim.jobs.trial import Trial
from codim.papers.geometry.checks.claims import CLAIMS


def test_noise_is_normal_on_every_coordinate_of_the_same_clean_points():
    clean, noisy = (sample(partial(codim.Tori, 4, 3), 500, noise) for noise in (0, 0.2))
    moves = np.stack([noisy.x_train - clean.x_train, noisy.x_test - clean.x_test])
    np.testing.assert_allclose(moves.std(1), 0.2, rtol=0.07)
    assert stats.kstest(moves.ravel() / 0.2, "norm").pvalue > 0.01
    assert not np.allclose(*moves) and not np.allclose(clean.x_train, clean.x_test)
    planes = grid(partial(codim.Planes, classes=3), 1.0, 0)
    assert (planes.x_train[:, -1] == 2 * planes.y_train).all() and np.bincount(planes.y_test).tolist() == [196] * 3


def lines(seed=0, width=2, labels=(0, 1)):
    return np.random.default_rng(seed).random((10, width)), np.repeat(labels, 5)


def test_ones_own_points_are_drawn_twice_and_filled_with_zeros():
    data = own_manifold(partial(lines, seed=0), "mine:lines", 5, 2, 0)
    for x, seed in ((data.x_train, 0), (data.x_test, 1)):
        np.testing.assert_allclose(x, np.pad(lines(seed)[0], [(0, 0), (0, 3)]), rtol=1e-6)
    boxed = own_manifold(partial(Dataset, *lines(0), *lines(1), (0, 1)), "mine:lines", 2, 2, 5.0)
    assert (boxed.x_test.min(), boxed.x_test.max()) == (0, 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (partial(lines), "take a seed"),
        (partial(lambda seed: lines(), seed=0), "other than its training points"),
        (partial(lines, seed=0, width=4), r"up to dimension \+ codim = 3"),
        (partial(lines, seed=0, labels=(0, 2)), "0 to 1, since classes is 2"),
        (partial(lambda: np.ones((4, 2))), "return a Dataset, or a pair"),
        (partial(Dataset, *lines(0), *lines(1), (0, 1)), "all 3 coordinates"),
    ],
)
def test_a_manifold_that_breaks_its_contract(function, message):
    with pytest.raises(UserError, match=f"the manifold mine:lines must.*{message}"):
        own_manifold(function, "mine:lines", 3, 2, 0)


def test_the_worst_case_lies_just_above_the_exact_curve():
    data = sample(partial(codim.Circles, 5), 100, 0.05)
    torch.manual_seed(0)
    model = codim.dense_network(6, hidden_units=20)
    codim.train(model, data.x_train, data.y_train, codim.Recipe(epochs=30))
    trial, budgets = Trial(data, model, sample=60), [0, 0.4, 0.7, 1]
    exact, attacked = (
        robust_accuracy(trial, norm="2", budgets=budgets, kind=kind).table for kind in ("exact", "worst_case")
    )
    assert (attacked["accuracy"] - exact["accuracy"]).between(0, 0.04).all()
    assert exact["accuracy"].iloc[-1] < 0.6 and set(attacked["kind"]) == {"worst_case"}


@pytest.mark.parametrize("attack", ["fgsm", "bim", "pgd"])
def test_attacks_and_curves_leave_a_datasets_fixed_features_alone(attack):
    """The logit is 3·x₁ + 4·x₂ − 3. With x₂ fixed, the origin's radius is 1, and not 0.6."""
    model, x, y = torch.nn.Linear(2, 1), np.zeros((1, 2), np.float32), np.zeros(1, np.int64)
    model.load_state_dict({"weight": torch.tensor([[3.0, 4.0]]), "bias": torch.tensor([-3.0])})
    trial, budgets = Trial(Dataset(x, y, x, y, fixed=np.array([False, True])), model), [0.8, 1.2]
    points = gradient_sweep(trial, attack=attack, norm="2", budgets=budgets, steps=30)["points"]
    np.testing.assert_allclose(points[:, 0], [[0.8, 0], [1.2, 0]], rtol=1e-5)
    for kind in ("exact", "worst_case"):
        assert robust_accuracy(trial, kind=kind, norm="2", budgets=budgets).table["accuracy"].tolist() == [1, 0]


def test_a_collapsed_network_whose_scores_overflow_counts_as_diverged():
    data, model = sample(codim.Circles, 5, 0), codim.dense_network(2, 2)
    for parameter in model.parameters():
        torch.nn.init.constant_(parameter, 1e30)
    measured = robust_accuracy(
        Trial(data, model, facts={"status": "collapsed"}), kind="worst_case", norm="2", budgets=[0, 1]
    )
    assert measured.table.to_dict("list") == {"status": ["diverged"]}


def table_of(falls):
    """The accuracy at codimension 9 is lower by each depth's fall. Seed 3 has collapsed."""
    shared = {"norm": "2", "n_points": 100, "reach": 1.0, "epsilon": 0.5, "hidden_units": 100, "activation": "relu"}
    rows = []
    for depth, fall in falls.items():
        run = shared | {"classifier": "network", "hidden_layers": depth, "kind": "worst_case" if depth > 1 else "exact"}
        for codimension, top in ((1, 0.9), (9, 0.9 - fall)):
            runs = [("ok", top - 0.001), ("ok", top), ("ok", top + 0.001), ("collapsed", 0.1)]
            rows += [
                run | {"codim": codimension, "seed": i, "status": s, "accuracy": a} for i, (s, a) in enumerate(runs)
            ]
    neighbors = shared | {"classifier": "nearest_neighbor", "kind": "exact", "status": "ok", "accuracy": 0.97}
    return pd.DataFrame(rows + [neighbors | {"codim": c, "hidden_units": None, "activation": ""} for c in (1, 9)])


def test_the_tables_intervals_are_each_settings_own():
    table = with_intervals(table_of({1: 0.1, 2: 0.3}), keys=["codim", "hidden_layers"])
    found = table[["mean", "low", "high"]].to_numpy()
    np.testing.assert_allclose(found[12], [0.6, *stats.binomtest(60, 100).proportion_ci()], atol=1e-4)
    np.testing.assert_allclose(found[-1], [0.97, *stats.binomtest(97, 100).proportion_ci()])
    assert np.isnan(found[table["status"] == "collapsed"]).all()


def test_each_setting_has_its_curve_which_says_how_it_was_found():
    table = table_of({1: 0.1, 2: 0.3})
    drawn = {
        ax.get_title(): [
            (round(line.get_ydata()[0], 3), line.get_linestyle()) for line in ax.lines if len(line.get_ydata())
        ]
        for ax in comparison_panels(table, curves=["codim"], by=["hidden_layers"]).axes
    }
    assert drawn == {
        "1 hidden layer": [(0.1, ":"), (0.9, "-"), (0.1, ":"), (0.8, "-")],
        "2 hidden layers": [(0.1, ":"), (0.9, "--"), (0.1, ":"), (0.6, "--")],
        "1-NN": [(0.97, "-")] * 2,
    }
    with pytest.raises(ValueError, match="must not be averaged"):
        comparison_panels(table, curves=["codim"], by=[])


@pytest.mark.parametrize(("curves", "by"), [([], []), (["hidden_layers"], []), (["codim"], ["hidden_layers"])])
def test_nearest_neighbours_are_drawn_when_every_network_has_diverged(curves, by):
    table = table_of({1: 0, 2: 0}).query("codim == 1").copy()
    table.loc[table["seed"].notna(), ["status", "classifier", "kind", "accuracy"]] = "diverged", None, None, np.nan
    table = with_intervals(table, keys=["codim", "hidden_layers"])
    assert [ax.get_title() for ax in comparison_panels(table, curves=curves, by=by).axes] == ["1-NN"]


@pytest.mark.parametrize(("falls", "answer"), [((0, 0.1, 0.1), "yes"), ((0.1, 0, 0), "no"), ((0.1, 0.1, 0), "in part")])
def test_the_check_on_architectures_leaves_the_papers_network_out(falls, answer):
    (check,) = (claim for claim in CLAIMS if claim.id == "circles-architectures")
    table = table_of(dict(enumerate(falls, 1))).assign(n_points=10_000)
    assert check.judge({"architectures": table}, "paper")["answer"] == answer
