import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import codim
from codim.cli import main
from codim.config import load_config
from codim.config.study import Study
from codim.errors import UserError
from codim.fingerprints import visible_fingerprint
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
    config = load_config({"studies": {"s": {"data": ODD_FILE, "model": "net:Height"} | options}})
    return studies.page(config, "s", config.studies["s"])


def test_a_study_from_end_to_end(tmp_path):
    folder = tmp_path / "a folder"
    (folder / "config").mkdir(parents=True)
    (folder / "config/config.yaml").write_text("of_another_project: 1")
    write_planes(folder)
    options = ["--label", "KIND", "--model", "net:Height", "--name", "s", "--budgets", "0.9", "1.1"]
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


@pytest.mark.parametrize(
    "edited",
    [
        "scale.h5",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("near.py", "elsewhere/far.py", "later.py", "shift.json")),
    ],
)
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


def test_an_estimators_file_is_named_without_torch_as_its_job_will_know_it(tmp_path):
    joblib.dump(LogisticRegression().fit([[0.0], [1.0]], [0, 1]), file := tmp_path / "model.joblib")
    program = "import sys, codim.studies.built as b; print(b.built(sys.argv[1], None)['state'], 'torch' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", program, file], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [visible_fingerprint(codim.load_model(file)), "False"]
