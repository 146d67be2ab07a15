"""`codim.load`, `codim status`, the style and the hand-over, on one small project that Snakemake builds."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from project import ROOT, Project

import codim
from codim.errors import UserError
from codim.provenance import recorded_in

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("results")]
FIGURES = ["fig10", "fig13", "spheres_relu", "depth"]
DEPTH = {"manifold": "tori", "noise": 0.01, "samples": 60, "hidden_layers": [1, 2], "hidden_units": 20, "epochs": 60}


@pytest.fixture(scope="module")
def config(tiny_mnist):
    smoke = yaml.safe_load((ROOT / "config/smoke.yaml").read_text())
    smoke["mnist"] |= {"folder": str(tiny_mnist[0]), "checksums": tiny_mnist[1], "mirrors": []}
    return smoke | {"run": None, "device": "cpu", "figures": FIGURES, "comparisons": {"depth": DEPTH}}


@pytest.fixture(scope="module")
def built(tmp_path_factory, config):
    project = Project(tmp_path_factory.mktemp("results") / "with space", config)
    project.run("report", "figures/depth.svg", "figures/claims.tex", "--cores", 1)
    return project


@pytest.fixture
def project(built, config, tmp_path):
    return Project(tmp_path / "copy", config).with_results_of(built)


def status(project, *arguments):
    command = [sys.executable, "-c", "import codim.cli; codim.cli.main()", "status", *arguments]
    environment = os.environ | {"PYTHONPATH": str(project.source)}
    return subprocess.check_output(command, cwd=project.folder, env=environment, text=True)


def accuracy(run, points):
    return np.mean(codim.predict(run.model, points) == run.y)


def published(project, figure, query):
    return pd.read_csv(project.folder / f"figures/{figure}.csv").query(query)


@pytest.mark.parametrize(
    ("figure", "columns", "attack", "eps", "rows"),
    [
        ("fig10", {"seed": 0}, "bim", 0.9, "kind == 'attack'"),
        ("fig10", {"seed": 1, "codim": 2}, "exact", 0.9, "kind == 'exact'"),
        ("fig13", {"model": "natural"}, "bim", 0.1, "attack == 'bim'"),
        ("fig13", {"model": "robust"}, "neighbor", 0.3, "attack == 'neighbor'"),
        ("depth", {"hidden_layers": 1, "seed": 1}, "exact", 0.5, "kind == 'exact'"),
        ("depth", {"hidden_layers": 2, "seed": 1}, "worst_case", 0.5, "kind == 'worst_case'"),
    ],
)
def test_the_network_on_its_examples_gives_the_figures_number(built, figure, columns, attack, eps, rows):
    run = codim.load(figure, folder=built.folder, **columns)
    own = published(built, figure, " and ".join(f"{key} == {value!r}" for key, value in columns.items()))
    own = own.dropna(subset="seed")  # 1-NN's rows under its own attack belong to no network
    assert run.table["accuracy"].tolist() == pytest.approx(own["accuracy"].tolist())
    curve = own.query(f"classifier == 'network' and {rows}").set_index("epsilon")["accuracy"]
    assert (accuracy(run, run.x), accuracy(run, run.examples(attack, eps))) == pytest.approx((curve[0], curve[eps]))


def test_a_figure_without_examples_offers_the_gradient_attacks(built):
    state = torch.get_rng_state()
    run = codim.load("depth", folder=built.folder, hidden_layers=2, seed=0)
    assert torch.equal(state, torch.get_rng_state())
    assert np.linalg.norm(run.examples("bim", eps=0.37) - run.x, axis=1).max() == pytest.approx(0.37, abs=1e-5)


def test_spheres_gives_the_last_snapshot_or_the_one_asked_for(built):
    last, early = (codim.load("spheres_relu", folder=built.folder, **at) for at in ({}, {"training_points": 10_000}))
    assert (last.facts["training_points"], last.facts["statistics"]) == (20_000, "recomputed")
    assert set(early.table["training_points"]) == {10_000}
    assert not torch.equal(next(last.model.parameters()), next(early.model.parameters()))
    assert (moved := (last.examples() != last.x).any(1)).any()
    assert (codim.predict(last.model, last.examples()) != last.y)[moved].all()


def test_examples_that_are_gone_are_made_again(built, project):
    shutil.rmtree(project.folder / "data/adversarial")
    kept, remade = (codim.load("fig10", folder=each.folder, seed=1) for each in (built, project))
    assert np.array_equal(kept.examples("bim", 0.5), remade.examples("bim", 0.5))
    assert not (project.folder / "data/adversarial").exists()


@pytest.mark.parametrize(
    ("figure", "columns", "message"),
    [
        ("depth", {}, r"Choose hidden_layers from 1, 2; seed from 0, 1\."),
        ("fig1", {}, "fig1 has no network of its own. These figures have: fig2"),
        (
            "fig10",
            {"seed": 0, "config": {"training": {"epochs": 2}}},
            r"snakemake data/models/\S+h5 --cores all --config",
        ),
    ],
)
def test_what_cannot_be_loaded_says_what_can(built, figure, columns, message):
    with pytest.raises(UserError, match=message):
        codim.load(figure, folder=built.folder, **columns)


def test_a_session_notices_a_new_config(project, config):
    codim.load("fig10", folder=project.folder, seed=0)
    project.configure(config | {"training": {"epochs": 2}})
    with pytest.raises(UserError, match="not built with the present config"):
        codim.load("fig10", folder=project.folder, seed=0)


def test_status_names_the_edited_file_and_counts_as_snakemake_does(project):
    assert set(re.findall(r"^\S+ +(.+)", status(project), re.M)[1:]) == {"built"}
    project.change_module("jobs/attacking.py")
    shutil.rmtree(project.folder / "data/adversarial")
    said, jobs = status(project), project.planned()
    assert re.search(r"fig10.pdf +out of date.*\n +codim/jobs/attacking.py changed\n\S", said)
    assert re.search(r"depth.pdf +built", said)
    counts = re.findall(r"(\d+) ([a-z]+)", status(project, "report").splitlines()[1])
    expected = Counter(attack=jobs["attack"], evaluate=jobs["evaluate"], draw=jobs["figure"] + jobs["page"])
    assert {stage: int(count) for count, stage in counts} == expected
    assert jobs.keys() == {"attack", "evaluate", "figure", "page", "all"}


def test_a_change_of_style_only_redraws(project):
    (project.folder / "paper.mplstyle").write_text("axes.grid: True")
    style = "style={width: 3.5, font: serif, footnotes: false, sheet: paper.mplstyle}"
    assert project.planned("--config", style) == {"figure": len(FIGURES) + 2, "page": 1, "all": 1}
    (project.folder / "matplotlibrc").write_text("axes.grid: True")
    assert project.planned("figures/depth.svg") == {"figure_svg": 1}


def test_a_colleague_redraws_everything_from_the_evaluations(built, config, tmp_path):
    without_mnist = config | {"mnist": config["mnist"] | {"folder": None}}
    colleague = Project(tmp_path / "colleague", without_mnist)
    shutil.copytree(built.folder / "data/evaluations", colleague.folder / "data/evaluations")
    assert not re.search("dataset|train|attack|evaluate", status(colleague))
    colleague.run("--cores", 1)
    assert [path.name for path in (colleague.folder / "data").iterdir()] == ["evaluations"]
    for name in (f"figures/{figure}.{suffix}" for figure in [*FIGURES, "claims"] for suffix in ("csv", "pdf")):
        assert colleague.read(name) == built.read(name)


def test_every_output_records_its_provenance(built):
    record = recorded_in(built.folder / "figures/depth.pdf")
    assert record["settings"]["comparisons.depth.hidden_layers"] == [1, 2]
    assert record["computed_with"]["torch"] == [version("torch")]
    assert "comparisons.depth" not in json.dumps(recorded_in(built.folder / "figures/fig10.pdf"))
    for name in ("depth.pdf", "depth.svg", "claims.tex", "report.html"):
        assert all(word.encode() in built.read(f"figures/{name}") for word in ("training.epochs", version("torch")))
