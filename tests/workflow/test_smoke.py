"""The whole DAG at smoke scale, on fixtures."""

import re

import pandas as pd
import pytest
import yaml
from project import ROOT

import codim

pytestmark = pytest.mark.xdist_group("smoke")
ACCURACY_COLUMNS = {
    *("dataset", "codim", "cover", "optimizer", "adversary", "attack", "norm", "epsilon", "classifier"),
    *("kind", "backend", "variant", "seed", "accuracy", "n_points", "n_stalled", "status"),
}


@pytest.fixture
def project(smoke_project):
    return smoke_project


def table(project, name):
    return pd.read_csv(project.folder / f"figures/smoke/{name}.csv", dtype={"norm": str})


def test_every_figure_is_made_with_its_table_and_then_nothing_is_left_to_do(project):
    figures = {path.stem: path for path in project.folder.glob("figures/smoke/*.pdf")}
    assert {f"fig{number}" for number in range(1, 23)} < set(figures)
    for name, path in figures.items():
        assert path.read_bytes().startswith(b"%PDF")
        assert path.stat().st_size < 2e6
        assert len(table(project, name))
        assert f"`{name}`" in (ROOT / "docs/figures.md").read_text()
    assert not list(project.folder.glob("figures/*.pdf"))
    assert project.planned("--configfile", "config/smoke.yaml") == {}


@pytest.mark.parametrize("name", ["fig9", "fig10", "fig11", "fig13", "fig15", "fig16", "fig17"])
def test_accuracy_tables(project, name):
    rows = table(project, name)
    assert set(rows) >= ACCURACY_COLUMNS
    assert rows["accuracy"].between(0, 1).all()
    assert not rows.duplicated(["codim", "cover", "adversary", "attack", "classifier", "seed", "epsilon"]).any()
    rows = rows[rows["kind"] != "exact"]
    made_for = rows["attack"].map({"neighbor": "nearest_neighbor"}).fillna("network")
    assert ((rows["kind"] == "transfer") == (rows["classifier"] != made_for)).all()


def test_figure_10_attacks_the_network_and_spares_nearest_neighbours(project):
    rows, smoke = table(project, "fig10"), yaml.safe_load((ROOT / "config/smoke.yaml").read_text())
    assert len(rows) == 3 * smoke["retrainings"] * len(smoke["evaluation"]["budgets"])
    accuracy = rows[rows["kind"] != "exact"].groupby(["classifier", "epsilon"])["accuracy"].mean()
    assert accuracy["network", 0.9] < accuracy["network", 0]
    assert (accuracy["nearest_neighbor"] == 1).all()


def test_a_loaded_network_on_its_examples_gives_the_figures_numbers(project):
    smoke = yaml.safe_load((ROOT / "config/smoke.yaml").read_text())
    run = codim.load("fig10", folder=project.folder, config=smoke, seed=1)
    rows = table(project, "fig10").query("seed == 1 and classifier == 'network' and epsilon == 0.9").set_index("kind")
    for kind, attack in ("attack", "bim"), ("exact", "exact"):
        labels = codim.predict(run.model, run.examples(attack, 0.9))
        assert (labels == run.y).mean() == pytest.approx(rows.loc[kind, "accuracy"])


def test_angle_shares_sum_to_one(project):
    rows = table(project, "fig12")
    assert rows.groupby("seed")["share"].sum().tolist() == pytest.approx([1, 1])
    assert {10, 20} < set(rows["angle_high"])


@pytest.mark.parametrize("name", ["fig9", "fig10", "fig11", "fig15", "fig16"])
def test_every_network_has_its_exact_curve_and_no_attack_falls_below_it(project, name):
    rows = table(project, name).query("classifier == 'network'")
    exact, attacked = (rows[rows["kind"] == kind] for kind in ("exact", "attack"))
    both = attacked.merge(exact, "left", ["codim", "cover", "seed", "epsilon"], suffixes=("", "_exact"))
    assert (both["accuracy_exact"] <= both["accuracy"]).all()
    assert (both["accuracy_exact"] == both["accuracy"])[both["epsilon"] == 0].all()
    assert not exact["n_unsolved"].any()


@pytest.mark.parametrize("name", ["certified", "certified_mnist"])
def test_nearest_neighbours_exact_curve_lies_below_its_transfer_curve(project, name):
    rows = table(project, name).query("classifier == 'nearest_neighbor'")
    curves = rows.pivot_table("accuracy", ["dataset", "epsilon"], "kind")
    assert (curves["exact"] <= curves["transfer"]).all()


def test_smoke_scale_gives_no_verdicts(project):
    claims = table(project, "claims")
    assert len(claims) > 20
    assert set(claims["verdict"]) == set(table(project, "checks")["answer"]) == {"untested"}
    assert set(claims["scale"]) == {"smoke"}


def test_the_reports(project):
    page = project.read("figures/smoke/report.html").decode()
    assert page.index(">untested<") < page.index("<img ") < page.index('<h2 id="verdicts') < page.index('id="fig1"')
    assert page.count("<img ") == len(list(project.folder.glob("figures/smoke/*.pdf"))) - 1  # one leads too
    assert set(re.findall(r'(?:src|href)="(data:|#|.)', page)) == {"data:", "#"}
