"""`codim status`, on folders whose files are stand-ins. test_built_project.py sets it beside Snakemake."""

import re
import sys
from pathlib import Path

import pytest
import yaml
from project import TINY

from codim.cache.files import Ledger
from codim.cli import main
from codim.results.folder import config_values, plan_targets, target_named


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path / "matplotlib"))
    Path("config").mkdir()
    configure()


def configure(**changes):
    Path("config/config.yaml").write_text(yaml.safe_dump(TINY | changes))


def build(name):
    target = target_named(plan_targets(config_values()), name)
    for made in target.own_jobs[1:]:
        Path(made.path).parent.mkdir(parents=True, exist_ok=True)
        Path(made.path).touch()
    Ledger(Path(target.path)).publish(target.digest, dict.fromkeys(target.paths, b"drawn"), origin=target.origin)


@pytest.fixture
def status(capsys):
    def lines(*arguments):
        assert main(["status", *arguments]) == 0
        return [re.sub(r"  +(\d[\d.,]*  )?", " | ", line.strip()) for line in capsys.readouterr().out.splitlines()[1:]]

    return lines


def test_shared_jobs_count_once(status):
    assert status("fig12", "figures/fig15.pdf", "--config", "retrainings=11") == [
        "figures/fig12.pdf | not built | 1 dataset, 2 train, 2 attack, 2 evaluate, 1 draw",
        "figures/fig15.pdf | not built | 1 dataset, 2 train, 4 attack, 6 evaluate, 1 draw",
        "Together | 1 dataset, 2 train, 6 attack, 8 evaluate, 2 draw",
        "",
        "To build: snakemake figures/fig12.pdf figures/fig15.pdf --cores all --config retrainings=11",
    ]


def test_every_target_is_listed_and_nothing_is_written(status):
    before = sorted(Path().rglob("*"))
    listed = {line.split(" | ")[0] for line in status()}
    assert {"figures/fig1.pdf", "figures/spheres_relu.pdf", "figures/claims.pdf", "figures/report.html"} < listed
    assert sorted(Path().rglob("*")) == before


def test_only_the_keys_that_matter_are_named(status):
    build("fig10")
    assert status("fig10") == ["figures/fig10.pdf | built"]
    configure(training={"epochs": 15, "hidden_units": 7}, mnist={"steps": 3}, circles={"samples": 5}, device="cpu")
    assert status("fig10")[:3] == [
        "figures/fig10.pdf | out of date | 1 train, 1 attack, 2 evaluate, 1 draw",
        "training.hidden_units was 100, and is now 7",
        "",
    ]


def test_a_key_that_cannot_be_undone_alone_is_named(status):
    configure(training={"adversary": "pgd"})
    build("fig10")
    configure(training={"backend": "cleverhans"})
    assert status("fig10")[1:3] == [
        "training.adversary was pgd, and is now cleverhans",
        "training.backend was codim, and is now cleverhans",
    ]


@pytest.mark.parametrize("name", ["matplotlibrc", "matplotlib/matplotlibrc"])
def test_a_matplotlib_style_only_redraws(status, name):
    build("fig10")
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("font.size: 12")
    assert status("fig10")[:2] == ["figures/fig10.pdf | out of date | 1 draw", f"{name} is new"]
    build("fig10")
    Path(name).write_text("font.size: 11")
    assert status("fig10")[:2] == ["figures/fig10.pdf | out of date | 1 draw", f"{name} changed"]


def test_an_argument_that_an_experiment_changes_is_named(status, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    experiment = """
from codim.plan.stages import Declaration, call
def declare(config):
    return {"own": Declaration("", call("codim:predict"), tabulate=call("codim:shallow_network", inputs=%d))}
"""
    configure(experiments=["status_experiment"])
    Path("status_experiment.py").write_text(experiment % 1)
    build("own")
    Path("status_experiment.py").write_text(experiment % 2)
    del sys.modules["status_experiment"]
    assert status("own")[1] == "the argument tabulate.inputs was 1, and is now 2"


def test_missing_and_edited_files(status):
    build("fig1")
    Path("figures/fig1.png").unlink()
    assert status("fig1")[:2] == ["figures/fig1.pdf | out of date | 1 draw", "figures/fig1.png is missing"]
    Path("figures/fig1.csv").write_text("mine")
    assert status("fig1")[0] == "figures/fig1.pdf | blocked | 1 draw"
    Path("figures/fig1.svg").write_text("converted from a PDF with the mark codim:0123456789ab")
    assert "did not write figures/fig1.svg" in status("fig1.svg")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fig100"], "Did you mean fig10?"),
        (["--configfile", "none.yaml"], "none.yaml cannot be read"),
        (["--config", "retrainings=3", "fig10"], "the figures go before it"),
        (["--config", "style={sheet: ggplt}"], "style.sheet: ggplt is no file, and none of the styles"),
    ],
)
def test_faults_are_named(arguments, message, capsys):
    assert main(["status", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_another_folder_is_no_working_folder(monkeypatch, capsys):
    monkeypatch.chdir("config")
    assert main(["status"]) == 1
    assert "codim init" in capsys.readouterr().err


def test_a_manifold_in_the_working_folder_is_found(status, monkeypatch):
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place not in ("", ".")])
    Path("status_manifold.py").write_text("def points(seed): return 1")
    configure(comparisons={"own": {"manifold": "status_manifold:points", "dimension": 1}})
    assert status("own")[0] == "figures/own.pdf | not built | 1 dataset, 1 train, 2 evaluate, 1 draw"


def test_studies_are_listed_and_one_that_cannot_be_planned_hides_nothing(status):
    Path("rows.csv").write_text("a,label\n1,0\n2,1\n")
    configure(studies={"rows": {"data": "rows.csv"}, "lost": {"data": "lost.csv"}})
    assert re.fullmatch(r"figures/studies/rows/report.html . not built . unknown . 1 dataset.*", status("rows")[0])
    listed = status()
    assert "lost.csv" in listed[listed.index("figures/studies/lost/report.html | blocked") + 1]
    assert listed[-1] == "To build: snakemake report figures/studies/rows/report.html --cores all"
