import os
import time

import pytest

from codim.config import Config
from codim.errors import UserError
from codim.plan import stages
from codim.plan.artifact import call
from codim.plan.directives import WorkflowRun
from codim.plan.synthetic import Synthetic


def test_engines_off_is_refused_and_becomes_no_column():
    make = call("codim.datasets.synthetic:planes", codim=1, cover=1.0)
    with pytest.raises(UserError, match="no longer takes engines_off"):
        stages.dataset("mine", make, (10, 3), engines_off=["row_space"])


def test_a_network_is_shallow_by_its_declaration_and_not_by_its_name(tmp_path, monkeypatch):
    (tmp_path / "namesake.py").write_text("def shallow_network(inputs): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    planner, own = Synthetic(Config()), call("namesake:shallow_network", inputs=2)

    def attack_seconds(**declared):
        trained = planner.networks(planner.circles(1), "adam", **declared)[0]
        return stages.gradient_examples(trained, "bim", "2", [1.0], steps=30).cost.seconds

    one_layer = call("codim:dense_network", inputs=2, hidden_layers=1)
    assert attack_seconds() == attack_seconds(architecture=own, shallow=True) == attack_seconds(architecture=one_layer)
    assert attack_seconds(architecture=own) > 30 * attack_seconds()


@pytest.mark.parametrize(("main", "left"), [(True, {"29.json"}), (False, {"29.json", "31.json"})])
def test_a_run_removes_the_descriptions_of_jobs_after_30_days(tmp_path, monkeypatch, main, left):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / ".snakemake/jobs").mkdir(parents=True)
    for days in (29, 31):
        (folder / f"{days}.json").touch()
        os.utime(folder / f"{days}.json", (time.time() - days * 24 * 3600,) * 2)
    WorkflowRun(None, forced=tuple, dry=bool, bundled=False, main=main)
    assert {path.name for path in folder.iterdir()} == left
