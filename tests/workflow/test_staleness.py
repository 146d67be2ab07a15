"""Whatever a job runs or reads is in its digest, and little else is."""

import os
import re
import shutil

import h5py
import pandas as pd
import pytest
from project import TINY, Project

DECLARATION = """
from pathlib import Path
from codim.plan.stages import Declaration, call

def declare(config):
    return {"own": Declaration("", call("science:draw"), tabulate=call("science:count", KEYWORDS))}
"""
SCIENCE = """
import pandas
from matplotlib.figure import Figure

def draw(table):
    return Figure()

def count(**given):
    return pandas.DataFrame({"value": [value(**given)]})
"""
OWN = "figures/own.pdf", "--cores", 1, "--config", "experiments=[own]"


def experiment(folder, code, keywords="", **files):
    project = Project(folder)
    (folder / "own.py").write_text(DECLARATION.replace("KEYWORDS", keywords))
    (folder / "science.py").write_text(SCIENCE + code)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return project


def value_from(project):
    project.run(*OWN)
    return pd.read_csv(project.folder / "figures/own.csv")["value"].item()


def edit_unnoticeably(project, name, old, new):
    """The file keeps its size and time, so Python trusts its old bytecode."""
    before = (project.folder / name).stat()
    project.edit(name, old, new)
    os.utime(project.folder / name, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("code", "keywords", "name", "text"),
    [
        ("from loose.constants import N\ndef value(): return N", "", "loose/constants.py", "N = 1"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                ("def value(): return int(open('n.txt').read())", "", "n.txt", "1"),
                ("def value(at): return int(open(at).read())", "at='n.txt'", "n.txt", "1"),
                ("def value(at): return int(open(at[0]).read())", "at=[Path('n.txt')]", "n.txt", "1"),
                ("def value(): open('seen.txt', 'a').write('.'); return int(open('n.txt').read())", "", "n.txt", "1"),
                ("def value(at): return int(open(at + '/n').read())", "at=Path('numbers')", "numbers/n", "1"),
            )
        ),
    ],
)
def test_an_edit_to_what_an_experiment_uses_gives_the_new_value(code, keywords, name, text, tmp_path):
    project = experiment(tmp_path, code, keywords, **{name: text})
    assert value_from(project) == 1
    project.compile(name)
    edit_unnoticeably(project, name, "1", "2")
    assert value_from(project) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def value(): return int(open('n.' + 'txt').read())", r"read \S+n\.txt, which its digest does not cover"),
        ("def value(): return __import__('hid' + 'den').N", r"ran \S+hidden\.py, which its digest does not cover"),
        (
            "import subprocess\ndef value(): subprocess.run('echo 2 >n.txt', shell=True); return open('n.txt').read()",
            r"n\.txt changed after this run was planned",
        ),
        (
            "def value():\n    open('hidden' + '.py', 'w').write('N = 2')\n    import hidden\n    return hidden.N",
            r"hidden\.py changed after this run was planned",
        ),
    ],
)
def test_a_job_publishes_nothing_that_its_digest_does_not_describe(code, message, tmp_path):
    project = experiment(tmp_path, code, **{"n.txt": "1", "hidden.py": "N = 1"})
    assert re.search(message, project.run(*OWN, succeeds=False))
    assert not list(tmp_path.glob("figures/own.*"))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("whole"), {"retrainings": 2, "codimensions": [1]}).with_own_source()
    return project, cached_names(project)


def cached_names(project):
    return {path for _, path, _ in project.digests() if path.startswith("data/")}


@pytest.mark.xdist_group("narrow")
@pytest.mark.parametrize(
    ("edited", "untouched", "touched"),
    [
        (
            ["attacks/*.py", "engines/row_space*.py"],
            r"models/.*(-none-|natural|spheres)",
            r"models/.*(cleverhans|robust)",
        ),
        (["certify/*.py", "neighbors/*.py"], "models/(circles|planes|mnist|spheres-n)", "evaluations/.*exact"),
    ],
    ids=["attacks", "solvers and search"],
)
def test_an_edit_reruns_only_jobs_that_can_run_it(whole, edited, untouched, touched):
    project, before = whole
    originals = {path: path.read_text() for pattern in edited for path in project.folder.glob(f"src/codim/{pattern}")}
    for path, text in originals.items():
        path.write_text(f"{text}\nEDITED = True\n")
    try:
        after = cached_names(project)
    finally:
        for path, text in originals.items():
            path.write_text(text)
    kept, redone = ({name for name in before if re.search(pattern, name)} for pattern in (untouched, touched))
    assert kept and kept <= after
    assert redone and not redone & after


def test_a_dry_run_leaves_nothing_to_clean_up(tmp_path):
    assert Project(tmp_path).planned("figures/fig10.pdf")
    assert {path.name for path in tmp_path.iterdir()} == {".snakemake", "Snakefile", "config", "profiles", "workflow"}
    assert not (tmp_path / ".snakemake/jobs").exists()


@pytest.mark.slow
def test_an_evaluation_reads_another(tmp_path):
    project = Project(tmp_path, TINY)
    (tmp_path / "science.py").write_text(f"""{SCIENCE}
from codim.analysis.measurement import Measurement

def recount(trial, earlier):
    return Measurement(pandas.DataFrame({{"again": (earlier["network_label"][...] == trial.y).mean(1)}}))
""")
    (tmp_path / "own.py").write_text("""
from codim.plan import stages
from codim.plan.synthetic import Synthetic

def declare(config):
    study = Synthetic(config)
    (first,) = study.accuracy(study.on_circles("adam"))
    second = stages.evaluation(first.inputs["networks"], "again", stages.call("science:recount"), {"earlier": first})
    return {"own": stages.Declaration("", stages.call("science:draw"), [first, second])}
""")
    project.run(*OWN)
    table = pd.read_csv(tmp_path / "figures/own.csv")
    assert table["again"].dropna().tolist() == table.query("classifier == 'network'")["accuracy"].tolist() != []


@pytest.mark.slow
def test_a_job_far_larger_than_a_command_line_runs(tmp_path):
    project = experiment(tmp_path, "def value(numbers): return sum(numbers)", "numbers=list(range(100_000))")
    assert value_from(project) == sum(range(100_000))


@pytest.mark.slow
def test_prune_keeps_users_files_and_takes_any_number(tmp_path):
    project, folder = Project(tmp_path), tmp_path / "data/studies"
    folder.mkdir(parents=True)
    for number in range(3000):
        with h5py.File(folder / f"{'long' * 12}-{number:012}.h5", "w") as file:
            file.attrs.update({"format": "codim", "format_version": 1} if number else {})
    project.configure(TINY | {"studies": {"mine": {"data": str(folder / f"{'long' * 12}-{1:012}.h5")}}})
    (folder / "kept").mkdir()
    shutil.copy(folder / f"{'long' * 12}-{2:012}.h5", folder / "kept")
    assert "2998 files" in project.run("prune_remove", "--cores", 1)
    assert sorted(path.stem[-2:] for path in folder.rglob("*.h5")) == ["00", "01", "02"]
    assert "Delete" in re.search(r"prune_remove\s+(.*)", project.run("--list-rules"))[1]
