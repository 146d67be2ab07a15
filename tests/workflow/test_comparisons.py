"""The examples of docs/comparisons.md and docs/extending.md, at a small scale."""

import re

import pandas as pd
import pytest
import yaml
from project import ROOT, TINY, Project

import codim


@pytest.fixture
def project(tmp_path):
    pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("comparisons", "extending"))
    comparisons = {}
    for text in re.findall(r"```yaml\n(.*?)```", pages, re.S):
        comparisons |= {name: keys | {"retrainings": 2} for name, keys in yaml.safe_load(text)["comparisons"].items()}
    for code, name in re.findall(r"```python\n(# (\S+\.py)\n.*?)```", pages, re.S):
        (tmp_path / name).write_text(code)
    small = {"circles": {"samples": 100}, "training": {"epochs": 40}, "experiments": ["my_noise_figure"]}
    return Project(tmp_path, TINY | small | {"comparisons": comparisons})


@pytest.mark.xdist_group("smoke")
def test_two_depths_and_two_activations_on_noisy_tori(project, monkeypatch):
    project.run("figures/torus.pdf", "figures/torus.svg", "--cores", 2)
    rows = pd.read_csv(project.folder / "figures/torus.csv").query("classifier == 'network' and epsilon == 0")
    kinds = rows.groupby(["hidden_layers", "activation"])["kind"].agg(list)
    assert kinds.pop((1, "relu")) == ["exact"] * 2 and kinds.tolist() == [["worst_case"] * 2] * 3
    monkeypatch.chdir(project.folder)
    run = codim.load("torus", hidden_layers=2, activation="tanh", seed=1)
    assert [type(layer).__name__ for layer in run.model] == ["Linear", "Tanh", "Linear", "Tanh", "Linear"]
    assert (codim.predict(run.model, run.x) == run.y).mean() == pytest.approx(rows["accuracy"].iloc[-1])


@pytest.mark.slow
def test_ones_own_manifold_architecture_training_measure_and_plot(project):
    project.run("figures/helices.pdf", "figures/noise.pdf", "--cores", 2)
    helices, noise = (pd.read_csv(project.folder / f"figures/{name}.csv") for name in ("helices", "noise"))
    assert helices.query("classifier == 'nearest_neighbor'")["accuracy"].tolist() == [1] * 4
    assert noise["sigma"].tolist() == [0, 0, 0.3, 0.3] and noise["distance"].between(0.2, 2).all()
    project.edit("my_method.py", "return pd.DataFrame(", "return dict(")
    said = project.run("figures/noise.pdf", "--cores", 1, succeeds=False)
    assert "the measure my_method:median_distance must return" in said


@pytest.mark.slow
def test_a_failed_job_ends_with_a_short_message(tmp_path):
    project = Project(tmp_path, {"comparisons": {"own": {"manifold": "mine:points", "dimension": 1, "retrainings": 1}}})
    (tmp_path / "mine.py").write_text("def points(seed): return 1")
    said = project.run("own", "--cores", 1, succeeds=False)
    assert len(said.partition("Error: the manifold mine:points must")[2]) in range(100, 2500)
