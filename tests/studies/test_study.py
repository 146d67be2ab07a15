import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import codim
from codim.cli import main
from codim.config import load_config
from codim.config.study import Study
from codim.errors import UserError
from codim.locations import snakefile
from codim.studies import plan as studies

ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
DOCS = Path(__file__).parents[2] / "docs"
ODD_LABEL, ODD_FILE = "<b>$x^$", "it's {a} $(file) é.csv"
MODEL = """
import torch
from dataset import GAP

class Height(torch.nn.Module):
    def forward(self, x):
        return torch.stack([-x[:, -1], x[:, -1] - GAP, 0 * x[:, 0] - 99], 1)
"""


def run(folder, *command):
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)


def write_planes(folder):
    """Planes 2 apart with a model that halves the gap, and a far class of two rows that are one point."""
    x, y = codim.Planes(2).sample(40)
    table = pd.DataFrame(x, columns=["u", "v", "<i>w", "height"]).assign(kind=np.array([ODD_LABEL, "a"])[y])
    table.loc[80] = table.loc[81] = [*x[0], "z"]
    table.to_csv(folder / ODD_FILE, index=False)
    (folder / "net.py").write_text(MODEL)
    (folder / "dataset.py").write_text("GAP = 2")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_planes(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def planned(**options):
    config = load_config({"studies": {"s": {"data": ODD_FILE, "label": "kind", "model": "net:Height"} | options}})
    return studies.page(config, "s", config.studies["s"])


def test_a_study_from_end_to_end(tmp_path):
    folder = tmp_path / "a folder"
    (folder / "config").mkdir(parents=True)
    (folder / "config/config.yaml").write_text("of_another_project: 1")
    write_planes(folder)
    options = ["--label", "KIND", "--model", "net:Height", "--name", "s", "--budgets", "0.9", "1.1", "--accept-attacks"]
    done = run(folder, "codim", "study", ODD_FILE, *options, "--fail-under", "9/10:0.9", "--fail-under", "1.1:0.5")
    assert (done.returncode, done.stderr) == (3, "")
    assert re.findall("^(Passed|Failed): your model", done.stdout, re.MULTILINE) == ["Passed", "Failed"]
    assert done.stdout.endswith("figures/studies/s/report.html\n")
    assert "more than one label: 1" in done.stdout

    results = folder / "figures/studies/s"
    accuracy = pd.read_csv(results / "accuracy.csv").set_index(["model", "epsilon"])["accuracy"]
    assert accuracy["given"].tolist() == pytest.approx([28 / 29, 28 / 29, 0])
    assert accuracy["nearest_neighbor"].is_monotonic_decreasing
    assert set(pd.read_csv(results / "duplicates.csv")["row"]) == {"line 2", "line 82", "line 83"}
    assert pd.read_csv(results / "separation.csv")["reach"].tolist()[:2] == pytest.approx([0, 1], abs=0.02)
    points = pd.read_csv(results / "points.csv").set_index("label")
    assert points.loc["z", "nearest_neighbor_radius"] == 0
    assert points.drop("z")["distance"].to_numpy() == pytest.approx(1, abs=1e-3)
    page = (results / "report.html").read_text()
    assert "&lt;b&gt;$x^$" in page and "<b>" not in page and "<i>" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.slow
def test_files_are_named_by_contents_and_not_by_place(folder):
    first = planned()
    shutil.copy(ODD_FILE, "copy.csv")
    moved = planned(data="copy.csv", model=f"{folder}/net.py:Height")
    assert [made.path for made in moved.inputs.values()] == [made.path for made in first.inputs.values()]
    assert "copy.csv" in moved.inputs["dataset"].description

    (folder / "dataset.py").write_text("GAP = 3")
    edited = planned()
    assert [name for name, made in first.inputs.items() if made.path != edited.inputs[name].path] == ["model given"]
    assert edited.settings["contents"] != first.settings["contents"]
    (folder / "copy.csv").write_text("other")
    assert planned(data="copy.csv").inputs["dataset"].path != first.inputs["dataset"].path


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--name", "taken"], "held by a study of other data"),
        (["--name", "../up"], "--name: "),
        (["--norm", "1"], "--norm: "),
        (["--bounds", "1", "-1"], "a low value and then a higher"),
        (["--bounds", "0", "1", "--standardize"], "cannot go with"),
        (["--test", "nowhere.csv"], "there is no file"),
        (["--model", "weights.pt"], "goes in --weights"),
        (["--accept-attacks"], "needs fail_under"),
        (["--model", "absent:build"], "nor installed"),
    ],
)
def test_bad_options_are_refused_at_once(folder, capsys, options, message):
    (folder / "figures/studies/taken").mkdir(parents=True)
    (folder / "figures/studies/taken/inputs.sha256").write_text("other")
    assert main(["study", ODD_FILE, *options]) == 1
    assert message in capsys.readouterr().err
    assert not (folder / "data").exists()


def test_an_unknown_key_is_named():
    with pytest.raises(UserError, match=r"studies\.s\.lable is unknown"):
        load_config({"studies": {"s": {"data": "a.csv", "lable": "y"}}})


def test_the_reference_lists_every_option():
    reference = (DOCS / "study-reference.md").read_text()
    assert [name for name in Study.model_fields if f"`{name}`" not in reference] == []


@pytest.mark.slow
def test_a_fault_in_a_job_ends_with_its_message(folder):
    done = run(folder, "codim", "study", ODD_FILE, "--label", "species")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ") and len(done.stderr.splitlines()) <= 4
    assert "species" in Path(done.stderr.split()[-1]).read_text()


@pytest.mark.slow
def test_the_config_runs_many_and_the_command_reuses_them(folder):
    shutil.copy(ODD_FILE, "planes.csv")
    common = "data: planes.csv, label: kind, model: 'net:Height'"
    (folder / "many.yaml").write_text(f"studies:\n  two: {{{common}}}\n  inf: {{{common}, norm: inf}}")
    built = run(folder, "snakemake", "studies", "-s", snakefile(), "--configfile", "many.yaml", "-c2")
    assert built.returncode == 0, built.stderr
    assert "does not apply" in (folder / "figures/studies/inf/report.html").read_text()
    options = ["--label", "kind", "--model", "net:Height", "--name", "two", "--", "--cores", "1"]
    again = run(folder, "codim", "study", "planes.csv", *options)
    assert "Nothing to be done" in (folder / "logs/study/two.snakemake.log").read_text()
    assert "intrinsic dimension" in again.stdout and not again.stderr


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    text = (DOCS / "study.md").read_text()
    done = run(tmp_path, "bash", "-ec", "".join(re.findall(r"```bash\n(.*?)```", text, re.DOTALL)))
    assert done.returncode == 0, done.stderr
    notebook = run(tmp_path, "python", "-c", *re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert notebook.returncode == 0, notebook.stderr

    def curves(name):
        table = pd.read_csv(tmp_path / f"figures/studies/{name}/accuracy.csv")
        return table.pivot(index="epsilon", columns="model", values="accuracy")

    models = json.loads((tmp_path / "figures/studies/tumours/summary.json").read_text())["models"]
    assert [models[name]["median_kind"] for name in ("linear", "forest", "svm")] == ["exact", "exact", "worst_case"]
    assert float(notebook.stdout.split()[0]) == pytest.approx(models["forest"]["median_radius"])
    for name, weak, strong in (("digits", "given", "given-hardened"), ("geometry", "natural", "robust")):
        assert (curves(name).iloc[0] > 0.93).all() and (curves(name)[strong] - curves(name)[weak]).max() > 0.1
    assert set(pd.read_csv(tmp_path / "figures/studies/geometry/embedding.csv")["codim"]) == {0, 10, 100}


@pytest.mark.slow
def test_one_more_model_plans_only_itself(folder):
    (folder / "other.py").write_text("import torch\ndef build(): return torch.nn.Linear(4, 3)")
    first = planned()
    both = planned(model=None, models={"first": "net:Height", "second": "other:build"})
    known = {made.path for made in first.lineage()}
    assert [name for name, made in both.inputs.items() if made.path not in known] == ["model second"]


@pytest.mark.slow
def test_few_distinct_rows(tmp_path):
    rows = [f"{index % 2},{index // 2 % 2},{index // 4 % 2},{index % 2}" for index in range(60)]
    (tmp_path / "bits.csv").write_text("\n".join(["a,b,c,kind", *rows]))
    done = run(tmp_path, "codim", "study", "bits.csv", "--label", "kind")
    assert "too few distinct rows" in done.stdout, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "how"), [("intake", signal.SIGKILL), ("study", signal.SIGKILL), ("evaluate", signal.SIGINT)]
)
def test_an_interrupted_study_finishes(folder, stage, how):
    command = [
        "codim",
        "study",
        ODD_FILE,
        "--label",
        "kind",
        "--model",
        "net:Height",
        "--name",
        "s",
        "--budgets",
        "0.9",
        "1.1",
    ]
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, start_new_session=True) as process:
        while not [log for log in folder.glob(f"logs/{stage}/*.log") if "snakemake" not in log.name]:
            assert process.poll() is None
            time.sleep(0.005)
        os.killpg(process.pid, how)
    assert not (folder / "figures/studies/s/report.html").exists()
    if how == signal.SIGKILL:
        run(folder, *command, "--", "--unlock")
    done = run(folder, *command)
    assert done.returncode == 0, done.stderr
    accuracy = pd.read_csv(folder / "figures/studies/s/accuracy.csv").set_index(["model", "epsilon"])["accuracy"]
    assert accuracy["given"].tolist() == pytest.approx([28 / 29, 28 / 29, 0])


LINEAR = """
import json, sys, h5py, torch
sys.path.append("elsewhere")
import far, near

def build():
    layer = torch.nn.Linear(4, 3)
    with h5py.File("scale.h5") as file, open("shift" + ".json") as text:
        layer.weight.data *= file["scale"][()]
        layer.register_forward_hook(lambda *_, shift=json.load(text): _[2] + shift + far.N + near.N + late())
    return layer

def late():
    import later
    return later.N
"""


@pytest.mark.slow
@pytest.mark.parametrize("edited", ["scale.h5", "near.py", "elsewhere/far.py", "later.py", "shift.json"])
def test_a_model_is_known_by_all_that_it_imports_and_reads(folder, edited):
    def write(name, value):
        (folder / name).parent.mkdir(exist_ok=True)
        if name.endswith(".h5"):
            with h5py.File(name, "w") as file:
                file["scale"] = value
        else:
            (folder / name).write_text("N = " * name.endswith(".py") + str(value))

    for name in ("scale.h5", "near.py", "elsewhere/far.py", "later.py", "shift.json"):
        write(name, 1)
    (folder / "models").mkdir()
    (folder / "models/linear.py").write_text(LINEAR)
    first = planned(model="models/linear.py:build").inputs
    write(edited, 2)
    second = planned(model="models/linear.py:build").inputs
    assert [name for name in first if first[name].path != second[name].path] == ["model given"]


@pytest.mark.slow
def test_weights_that_change_during_a_study_are_not_cached_under_the_old_name(folder):
    (folder / "linear.py").write_text("import torch\ndef build(): return torch.nn.Linear(4, 3, bias=False)")
    good = torch.tensor([[0, 0, 0, -1.0], [0, 0, 0, 1], [0, 0, 0, 0]])
    torch.save({"weight": good}, "best.pt")
    command = "codim", "study", ODD_FILE, "--label", "kind", "--model", "linear:build", "--weights", "best.pt"
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        while not list(folder.glob("logs/intake/*.log")):
            assert process.poll() is None
            time.sleep(0.005)
        torch.save({"weight": -good}, "best.pt")
        assert "best.pt changed after this run was planned" in process.communicate()[1]
    assert not list(folder.glob("data/evaluations/*worst-case*"))


@pytest.mark.slow
def test_two_studies_of_one_file_at_once_both_finish_and_keep_their_reports(folder):
    command = "codim", "study", ODD_FILE, "--label", "kind", "--model", "net:Height", "--norm"
    options = {"env": ENVIRONMENT, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    outputs = [each.communicate()[0] for each in [subprocess.Popen([*command, n], **options) for n in ("2", "inf")]]
    assert "Waiting for it" in "".join(outputs) and "unlock" not in "".join(outputs)
    tables = [pd.read_csv(Path(output.split()[-1]).with_name("accuracy.csv"), dtype=str) for output in outputs]
    assert [set(table["norm"]) for table in tables] == [{"2"}, {"inf"}]


NATIVE = """
import sqlite3

class Served:
    def __init__(self):
        self.connection = sqlite3.connect("limit" + ".db")

    def predict(self, x):
        return (x["height"] > self.connection.execute("select * from t").fetchone()[0]).astype(int)
"""
FROM_OUTSIDE = """
import os, torch

class Net(torch.nn.Module):
    def forward(self, x):
        return torch.stack([-x[:, -1], x[:, -1] - float(os.environ["GAP"]), 0 * x[:, 0] - 99], 1)
"""
FAR_FROM_THE_ROWS = """
import os

def build():
    return lambda x: (x["height"] > float(os.environ["LIMIT"])).astype(int)
"""
QUICK = "--label", "kind", "--effort", "0.1", "--points", "10", "--name", "s"


def test_a_model_is_known_by_its_scores(folder, monkeypatch):
    """No label of a row differs between the two gaps."""
    (folder / "outside.py").write_text(FROM_OUTSIDE)
    pages = []
    for gap in ("2", "2.001"):
        monkeypatch.setenv("GAP", gap)
        pages.append(planned(model="outside:Net", harden=True))
    first, second = (page.inputs for page in pages)
    assert [name for name in first if first[name].path != second[name].path] == ["model given", "model given-hardened"]
    assert pages[0].settings["contents"] == pages[1].settings["contents"]  # the name stays its own


@pytest.mark.slow
def test_a_model_that_hides_a_part_is_never_cached_and_its_gate_needs_a_proof(folder, capsys):
    def study(limit, *more):
        with closing(sqlite3.connect("limit.db")) as connection:
            connection.executescript(f"drop table if exists t; create table t (x); insert into t values ({limit})")
        status = main(["study", "two.csv", "--model", "native:Served", "--fail-under", "0.5:0.9", *QUICK, *more])
        assert "measures that model anew" in capsys.readouterr().err
        return status

    (folder / "native.py").write_text(NATIVE)
    write_two_classes()
    assert [study(1), study(1, "--accept-attacks"), study(9, "--accept-attacks")] == [4, 0, 3]
    assert len(list(folder.glob("data/evaluations/*worst-case*"))) == 3


def write_two_classes():
    table = pd.read_csv(ODD_FILE)[:80]
    table.assign(kind=(table["height"] > 1).astype(int)).to_csv("two.csv", index=False)


@pytest.mark.slow
def test_the_config_notices_a_change_that_only_the_witnesses_show(folder):
    def median_radius(limit):
        command = "snakemake", "studies", "-s", snakefile(), "--configfile", "one.yaml", "-c1"
        done = subprocess.run(command, env=ENVIRONMENT | {"LIMIT": limit}, capture_output=True, text=True, check=True)
        summary = json.loads(Path("figures/studies/s/summary.json").read_text())
        return round(summary["models"]["given"]["median_radius"], 1), "Nothing to be done" in done.stdout + done.stderr

    (folder / "far.py").write_text(FAR_FROM_THE_ROWS)
    pd.DataFrame({"height": np.linspace(0, 0.1, 30), "label": [0] * 27 + [1] * 3}).to_csv("low.csv", index=False)
    (folder / "one.yaml").write_text("studies: {s: {data: low.csv, model: 'far:build', bounds: [0, 9], effort: 0.1}}")
    found = [median_radius(limit) for limit in ("5.05", "5.05", "2.05", "2.05", "5.05")]
    assert found == [(5, False), (5, True), (2, False), (2, True), (5, False)]
    assert len(list(folder.glob("data/evaluations/*worst-case*"))) == 2


@pytest.mark.slow
def test_an_older_report_is_not_taken_for_one_that_snakemake_left_unwritten(folder, capsys):
    command = "study", ODD_FILE, *QUICK, "--model", "net:Height", "--fail-under"
    assert main([*command, "0.1:0.5", "--accept-attacks"]) == 0
    assert main([*command, "9:0.5", "--", "--until", "intake"]) == 1
    assert "before it wrote this study's report" in capsys.readouterr().err


@pytest.mark.slow
def test_a_large_library_and_no_home_folder(folder):
    (library := folder / "lib/large").mkdir(parents=True)
    names = [f"a_module_with_a_rather_long_name_{number}" for number in range(3000)]
    for name in names:
        (library / f"{name}.py").touch()
    (library / "__init__.py").write_text("".join(f"from . import {name}\n" for name in names))
    (folder / "dataset.py").write_text("import large\nGAP = 2")
    (folder / "home").touch()  # not even root can make a folder in a file
    environment = {name: value for name, value in ENVIRONMENT.items() if not name.startswith(("XDG_", "MPL"))}
    environment |= {"HOME": str(folder / "home"), "PYTHONPATH": f"{library.parent}:{os.environ.get('PYTHONPATH', '')}"}
    command = "codim", "study", ODD_FILE, *QUICK, "--model", "net:Height"
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


STUCK = """
import os, pathlib, signal, sys, time

def build():
    if WHERE in sys.argv[0] + sys.argv[-1]:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # as good as native code
        pathlib.Path("stuck").touch()
        time.sleep(600)
    return lambda x: (x["height"] > 1).astype(int)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "send", "how"),
    [
        ("inspection", os.killpg, signal.SIGINT),
        ("evaluate", os.killpg, signal.SIGINT),
        ("evaluate", os.kill, signal.SIGTERM),
    ],
)
def test_a_model_that_ignores_ctrl_c_is_stopped(folder, where, send, how):
    (folder / "stuck.py").write_text(STUCK.replace("WHERE", repr(where)))
    write_two_classes()
    command = "codim", "study", "two.csv", *QUICK, "--model", "stuck:build"
    with psutil.Popen(command, env=ENVIRONMENT, start_new_session=True, stderr=subprocess.PIPE, text=True) as process:
        while not (folder / "stuck").exists():
            assert process.poll() is None
            time.sleep(0.05)
        started = process.children(recursive=True)
        send(process.pid, how)
        assert process.communicate(timeout=60)[1] == "Error: interrupted. Repeat the command to resume.\n"
    assert [each for each in psutil.wait_procs(started, 5)[1] if each.status() != psutil.STATUS_ZOMBIE] == []
    assert not list(folder.glob(".snakemake/locks/*"))
