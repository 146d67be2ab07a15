import subprocess
import sys

import pytest
import yaml
from project import ROOT

from codim.cache.digests import code_from, code_of
from codim.config import Config, load_config
from codim.config.fields import keys_of
from codim.errors import UserError
from codim.targets import catalogue_of


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"retrainigs": 3}, "retrainigs is unknown: did you mean retrainings"),
        ({"Training": {"epochs": 3}}, "Training is unknown"),
        ({"training": {"epochs": 0}}, "training.epochs"),
        ({"training": {"learning_rate": float("nan")}}, "training.learning_rate"),
        ({"training": {"adversary": "pgd", "backend": "cleverhans"}}, "training: backend cleverhans"),
        ({"codimensions": [1, 0]}, "codimensions.1"),
        ({"codimensions": []}, "codimensions"),
        ({"evaluation": {"budgets": [-0.1]}}, "evaluation.budgets"),
        ({"device": "gpu"}, "device"),
        ({"run": "../up"}, "run"),
        ({"figures": ["fig99"]}, "figures: there is no fig99"),
        ({"mnist": {"robust": {"checkpoint": "none.pt"}}}, "mnist.robust.checkpoint"),
    ],
)
def test_a_fault_names_its_key(values, message):
    with pytest.raises(UserError, match=f"config key {message}"):
        catalogue_of(load_config(values))


def test_values_as_yaml_and_the_command_line_give_them():
    typed = load_config({"codimensions": ["10", 1, 1], "training": {"learning_rate": "1e-3"}, "planes": None})
    assert typed == Config(codimensions=[1, 10], training={"learning_rate": 0.001})


def test_the_shipped_config_is_the_default_and_every_key_is_documented():
    assert load_config(yaml.safe_load((ROOT / "config/config.yaml").read_text())) == Config()
    reference = (ROOT / "config/README.md").read_text()
    for key, _, description in keys_of(Config()):
        assert description
        assert f"| `{key}` |" in reference
        assert description in reference


def test_scales_share_the_synthetic_models_and_not_the_figures():
    default, full = (
        catalogue_of(c) for c in (Config(), load_config(yaml.safe_load((ROOT / "config/full.yaml").read_text())))
    )
    assert default.figures["fig10"].digest == full.figures["fig10"].digest
    assert default.figures["fig10"].path != full.figures["fig10"].path
    assert default.figures["fig13"].digest != full.figures["fig13"].digest


def test_figures_share_their_models():
    figures = catalogue_of(Config()).figures
    models = {name: {m.path for m in figure.lineage() if m.stage == "train"} for name, figure in figures.items()}
    assert models["fig12"] == models["fig15"] < models["controls"]
    assert models["fig10"] < models["fig11"] & models["adversaries"] | models["certified"]


def test_a_users_checkpoint_is_keyed_by_its_contents(tmp_path):
    digests = []
    for name, content in (("a.pt", b"1"), ("b.pt", b"1"), ("c.pt", b"2")):
        (tmp_path / name).write_bytes(content)
        digests.append(catalogue_of(Config(mnist={"robust": {"checkpoint": tmp_path / name}})).figures["fig13"].digest)
    assert digests[0] == digests[1] != digests[2]


def test_a_code_digest_ignores_spelling_but_not_meaning(tmp_path):
    digests = []
    for number, text in enumerate(
        ["x = f'{y[\"a\"]:>3}'", '"""Doc."""\nx = (\n  f"{y[\'a\']:>3}"\n)', "x = f'{y[\"b\"]:>3}'"]
    ):
        (tmp_path / f"{number}.py").write_text(text)
        digests.append(code_of(tmp_path / f"{number}.py", frozenset()).digest)
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from codim.targets import *; catalogue_of(Config())", "torch pandas matplotlib numba h5py"),
        (
            "import pkgutil, codim.plots, codim.geometry, codim.papers.geometry.theory as theory\n"
            "for p in (codim.plots, codim.geometry, theory):\n"
            "    for m in pkgutil.iter_modules(p.__path__, p.__name__ + '.'): __import__(m.name)",
            "torch snakemake",
        ),
    ],
)
def test_light_imports(code, unwanted):
    check = f"{code}\nimport sys; assert not set({unwanted.split()}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_word_load_in_a_users_module_does_not_bring_in_the_planner(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "loading.py").write_text("import codim, json\nf, g = json.load, codim.bim")
    modules = code_from(["loading"])
    assert "codim.attacks.gradient" in modules
    assert "codim.results.run" not in modules


def test_other_settings_get_no_verdict_and_a_note():
    figure = catalogue_of(Config(evaluation={"steps": 2})).figures["fig10"]
    assert figure.scale == "smoke"
    assert any("reach only ε = 0.1" in note for note in figure.settings["notes"])
