import numpy as np
import pandas as pd
import pytest

from codim.analysis.intervals import accuracy_interval
from codim.config import Config
from codim.papers.geometry.checks.plots import mnist_panels
from codim.papers.geometry.mnist.plots import baseline_accuracies, query_curves
from codim.papers.verdicts import judge_claims
from codim.targets import catalogue_of

FIGURES = "fig13", "fig14", "fig17", "projection_attack", "mnist_baselines", "certified_mnist"
SHARED = {"status": "ok", "model": "robust", "classifier": "network", "norm": "inf", "epsilon": 0.3, "n_points": 100}


def jobs(**mnist):
    figures = catalogue_of(Config(mnist=mnist)).figures
    return {made.path: made for name in FIGURES for made in figures[name].own_jobs[1:]}


def test_more_retrainings_add_only_the_new_networks_jobs():
    one, three = jobs(), jobs(retrainings=3)
    assert one.keys() < three.keys()
    added = [three[path].settings["seeds"] for path in three.keys() - one.keys()]
    assert sorted(added) == sorted([[1], [2]] * sum(made.settings.get("seeds") == [0] for made in one.values()))


def test_a_users_checkpoint_stays_one_network(tmp_path):
    (tmp_path / "own.pt").write_bytes(b"1")
    made = jobs(retrainings=2, robust={"checkpoint": tmp_path / "own.pt"}).values()
    trained = sorted((each.columns["model"], *each.settings["seeds"]) for each in made if each.stage == "train")
    assert trained == [("natural", 0), ("natural", 1), ("robust", 0)]


def test_networks_whose_accuracies_fall_at_different_queries():
    steps = [(0, 1, 1.0), (0, 5, 0.8), (0, 9, 0.8), (1, 1, 0.9), (1, 3, 0.7), (1, 7, 0.6), (2, 1, 0.1)]
    table = pd.DataFrame(steps, columns=["seed", "query_limit", "accuracy"]).assign(**SHARED, attack="projection")
    table["mean_queries"], table.loc[table["seed"] == 2, "status"] = 2, "collapsed"
    drawn = query_curves(table).axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn, [[1, 0.95], [3, 0.85], [5, 0.75], [7, 0.7], [9, 0.7]])
    row = judge_claims({"projection_attack": table}, scales={"projection_attack": "paper"}).iloc[0]
    assert list(row[["measured", "low", "high"]]) == pytest.approx(accuracy_interval([0.8, 0.6], 100))
    assert "over 2 networks and the test images" in row["caveat"]


def test_networks_that_agree_still_have_the_images_interval():
    table = pd.DataFrame({"seed": range(3), "accuracy": 0.0, **SHARED, "attack": "bim", "kind": "attack"})
    band = mnist_panels(table).axes[0].collections[0].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(1 - 0.025 ** (1 / 100))
    assert [text.get_text() for text in baseline_accuracies(table).axes[0].texts] == [
        "0.00% [0.00%, 3.62%] of 100, 3 networks"
    ]
