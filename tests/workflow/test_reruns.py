"""A change reruns what it affects, and nothing else."""

import os
import re
import shutil
import signal
import time
from collections import Counter

import h5py
import pandas as pd
import pytest
from project import TINY, Project

from codim.config import load_config
from codim.targets import catalogue_of

FIGURE = "figures/fig10.pdf"
AFTER_TRAINING = {"attack": 1, "evaluate": 2, "figure": 1}  # the accuracy under attack, and the exact radii
pytestmark = pytest.mark.xdist_group("smoke")  # so that the two runs do not compile the same kernels at once


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("built"))
    project.run(FIGURE, "--cores", 1)
    return project


@pytest.fixture
def project(built, tmp_path):
    """The built project, moved to an awkward path."""
    return Project(tmp_path / "mon étude").with_results_of(built)


def test_moving_touching_and_commenting_rerun_nothing(project):
    project.change_module("training/loop.py", "# A comment.")
    project.change_module("progress.py")
    for pattern in ("*.py", "*.smk", "*.yaml", "evaluations/*", "adversarial/*", "models/*.h5", "datasets/*.h5"):
        for path in project.folder.rglob(pattern):
            path.touch()
    assert project.planned(FIGURE) == {}


@pytest.mark.parametrize(
    ("name", "jobs"),
    [
        pytest.param("plots/style.py", {"figure": 1}, marks=pytest.mark.slow),
        ("jobs/evaluation.py", {"evaluate": 2, "figure": 1}),
        pytest.param("certify/relu_l2_search.py", {"evaluate": 1, "figure": 1}, marks=pytest.mark.slow),
        ("training/recipe.py", {"train": 1, **AFTER_TRAINING}),
    ],
)
def test_editing_code(project, name, jobs):
    project.change_module(name)
    assert project.planned(FIGURE) == jobs


@pytest.mark.parametrize(
    ("change", "jobs"),
    [
        ({"evaluation": {"budgets": [0, 0.8]}}, AFTER_TRAINING),
        ({"training": {"epochs": 16}}, {"train": 1, **AFTER_TRAINING}),
        ({"codimensions": [1, 3]}, {"dataset": 1, "train": 1, **AFTER_TRAINING}),
        ({"retrainings": 4, "seeds_per_job": 2}, {"train": 1, **AFTER_TRAINING}),
        ({"device": "cpu", "mnist": {"steps": 3}}, {}),
    ],
)
def test_editing_settings(change, jobs):
    before, after = (
        {(made.stage, made.digest) for made in catalogue_of(load_config(config)).figures["fig10"].lineage()}
        for config in (TINY, TINY | change)
    )
    assert Counter(stage for stage, _ in after - before) == jobs


@pytest.mark.slow
def test_the_configs_own_code_is_not_part_of_any_digest(project):
    def names():
        listing = project.run("figures/fig17.pdf", "--dry-run")
        return set(re.findall(r"data/models/\S+\.h5", listing))

    before = names()
    project.change_module("config/papers.py")
    assert names() == before != set()


@pytest.mark.parametrize(
    ("stage", "jobs"),
    [
        ("attack", {"attack": 1, "evaluate": 1, "figure": 1}),
        pytest.param("train", {"train": 1, **AFTER_TRAINING}, marks=pytest.mark.slow),
    ],
)
def test_forcing_a_stage(project, stage, jobs):
    assert project.planned(FIGURE, "--forcerun", stage) == jobs


@pytest.mark.slow
def test_going_back_to_a_setting_only_redraws_and_prune_clears_the_other(project):
    first = {name: project.read(f"figures/fig10.{name}") for name in ("csv", "pdf")}
    project.configure(TINY | {"evaluation": {"budgets": [0, 0.9], "backend": "cleverhans"}})
    project.run(FIGURE, "--cores", 1)
    assert set(pd.read_csv(project.folder / "figures/fig10.csv")["backend"].dropna()) == {"cleverhans"}
    project.configure(TINY)
    shutil.rmtree(project.folder / ".snakemake")
    assert "1 of 1 steps" in project.run(FIGURE, "--cores", 1)
    assert {name: project.read(f"figures/fig10.{name}") for name in first} == first
    (project.folder / "data/datasets/mine.h5").touch()
    assert "2 files" in project.run("prune", "--cores", 1)
    assert len(list(project.folder.glob("data/*/*.h5"))) == 8
    project.run("prune_remove", "--cores", 1)
    assert len(list(project.folder.glob("data/*/*.h5"))) == 6


@pytest.mark.parametrize("name", ["fig10.pdf", pytest.param("fig10.csv", marks=pytest.mark.slow)])
def test_a_users_file_stops_the_run_before_any_job(project, name):
    (project.folder / "figures" / name).write_text("mine")
    output = project.run(FIGURE, "--cores", 1, "--config", "training={epochs: 1}", succeeds=False)
    assert f"will not replace figures/{name}" in output
    assert project.read(f"figures/{name}") == b"mine"
    assert len(list(project.folder.glob("data/models/*"))) == 1


def test_what_follows_a_redrawn_figure_is_built_too(project):
    project.change_module("plots/style.py")
    assert project.planned("--config", "figures=[fig1,fig10]") == {"figure": 4, "page": 1, "all": 1}


@pytest.mark.slow
def test_what_follows_a_forced_dataset_is_built_where_it_is_missing(project):
    shutil.rmtree(project.folder / "data/evaluations")
    shutil.rmtree(project.folder / "figures")
    assert project.planned(FIGURE, "--forcerun", "dataset") == {"dataset": 1, "evaluate": 2, "figure": 1}


@pytest.mark.slow
def test_an_outdated_figure_from_the_future_is_redrawn(project):
    for path in project.folder.glob("figures/fig10.*"):
        os.utime(path, (time.time() + 3600,) * 2)
    project.change_module("plots/style.py")
    assert project.planned(FIGURE) == {"figure": 1}


def test_a_bad_config_stops_the_run_without_a_traceback(project):
    output = project.run(FIGURE, "--cores", 1, "--config", "training={epocs: 3}", succeeds=False)
    assert "training.epocs" in output
    assert "Traceback" not in output
    assert 'File "' not in output


@pytest.mark.slow
def test_a_truncated_input_is_named_and_nothing_is_lost(project):
    (model,) = project.folder.glob("data/models/*.h5")
    os.truncate(model, 3000)
    shutil.rmtree(project.folder / "data/evaluations")
    output = project.run("evaluations", "--cores", 1, "--config", "figures=[fig10]", succeeds=False)
    assert f"{model.name} cannot be read" in output
    assert "Delete it" in output
    assert "Traceback" not in output
    assert project.read("figures/fig10.csv")


def interrupt(project, stage, how):
    """Stop a run, and all its processes, while a job of `stage` is under way."""
    process = project.start(FIGURE, "--cores", 1, start_new_session=True)
    logs = project.folder / "logs" / ("figures" if stage == "figure" else stage)
    pattern = "data/*/.*.partial" if stage == "train" else None
    while not (any(logs.glob("*.log")) and (pattern is None or any(project.folder.glob(pattern)))):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)
    os.killpg(process.pid, how)
    process.communicate()
    assert not (project.folder / FIGURE).exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "how"),
    [
        ("train", signal.SIGINT),
        *((stage, signal.SIGKILL) for stage in ("dataset", "train", "attack", "evaluate", "figure")),
    ],
)
def test_an_interrupted_run_finishes_with_the_same_results(built, tmp_path, stage, how):
    project = Project(tmp_path / "killed")
    interrupt(project, stage, how)
    project.run("--unlock")
    project.run(FIGURE, "--cores", 2)
    for name in ("figures/fig10.csv", FIGURE):
        assert project.read(name) == built.read(name)
    assert not list(project.folder.rglob("*.partial"))


@pytest.mark.slow
def test_a_kill_while_the_page_is_written_leaves_no_page(project):
    command, page = ("--cores", 1, "--config", "figures=[fig10]"), project.folder / "figures/report.html"
    project.with_own_source().run(*command)
    whole = page.read_bytes()
    page.unlink()
    # The write takes a millisecond, so the run kills itself there. Storage code is in no digest.
    written = "        yield partial\n"
    killed = f"{written}        path.suffix == '.html' and (os.truncate(partial, 500), os.killpg(0, 9))\n"
    project.edit("src/codim/cache/files.py", written, killed)
    project.run(*command, succeeds=False, start_new_session=True)
    assert not page.exists()
    assert project.read("figures/.report.html.partial") == whole[:500]
    project.edit("src/codim/cache/files.py", killed, written)
    project.run("--unlock")
    assert "2 of 2 steps" in project.run(*command)
    assert page.read_bytes() == whole
    assert not list(project.folder.rglob("*.partial"))


@pytest.mark.slow
def test_another_scale_and_back_recomputes_no_model(project):
    def models():
        return {path: path.stat().st_mtime_ns for path in project.folder.glob("data/models/*")}

    smoke, first = ("figures/smoke/fig10.pdf", "--configfile", "config/smoke.yaml"), models()
    project.run(*smoke, "--cores", 1)
    assert first.items() < models().items()
    shutil.rmtree(project.folder / ".snakemake")
    assert project.planned(FIGURE) == project.planned(*smoke) == {}


@pytest.mark.slow
def test_another_training_setting_and_back_recomputes_no_model(project):
    first = project.read("figures/fig10.csv")
    assert "rule train:" in project.run(FIGURE, "--cores", 1, "--config", "training={epochs: 1}")
    assert project.read("figures/fig10.csv") != first
    shutil.rmtree(project.folder / ".snakemake")
    assert "1 of 1 steps" in project.run(FIGURE, "--cores", 1)
    assert project.read("figures/fig10.csv") == first


@pytest.mark.slow
def test_tables_are_the_same_on_one_core_and_on_two(tmp_path):
    """With two batches, jobs run side by side and end in either order."""
    tables = []
    for cores in (1, 2):
        project = Project(tmp_path / str(cores), TINY | {"seeds_per_job": 1})
        project.run(FIGURE, "--cores", cores)
        tables.append(project.read("figures/fig10.csv"))
    assert tables[0] == tables[1]


@pytest.mark.slow
def test_a_retraining_is_the_same_in_any_batch(built, tmp_path):
    project = Project(tmp_path / "split", TINY | {"retrainings": 3, "seeds_per_job": 1})
    project.run("models", "--cores", 2, "--config", "figures=[fig10]")
    (alone,), (together,) = project.folder.glob("data/models/*seeds1-1*"), built.folder.glob("data/models/*")
    with h5py.File(alone) as first, h5py.File(together) as second:
        assert (first["seed1/weights/0.weight"][...] == second["seed1/weights/0.weight"][...]).all()
        assert (second["seed0/weights/0.weight"][...] != second["seed1/weights/0.weight"][...]).any()


@pytest.mark.slow
def test_divergence_shows_in_the_table_and_the_figure_is_still_made(built, tmp_path):
    project = Project(tmp_path / "diverged", TINY | {"training": {"epochs": 3, "learning_rate": 1e30}})
    project.run("figures/fig16.pdf", "--cores", 2)
    assert pd.read_csv(project.folder / "figures/fig16.csv")["status"].tolist() == ["diverged"] * 4
