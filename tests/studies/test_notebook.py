import copy
import json
import os
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import codim
from codim.attacks.worst_case import Attacks
from codim.errors import UserError
from codim.models.classifier import Network
from codim.models.structure import Structure
from codim.studies import measures as given
from codim.studies import notebook
from codim.studies.sources import input_source


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def birds(count, seed):
    rng = np.random.default_rng(seed)
    kind = rng.choice(["=heavy", "light"], count)
    return pd.DataFrame(
        {
            "tag": [f"bird {seed}-{row}" for row in range(count)],
            "mass": (rng.normal(4000, 300, count) + 900 * (kind == "=heavy")).round(),
            "island": rng.choice(["north", "south"], count),
            "distance": (rng.normal(40, 3, count) + 6 * (kind == "=heavy")).round(1),
            "age": rng.integers(1, 6, count),
            "kind": kind,
        }
    )


def fitted(model, table):
    columns = make_column_transformer(("passthrough", ["mass", "distance", "age"]), (OneHotEncoder(), ["island"]))
    return make_pipeline(columns, model).fit(table.drop(columns=["tag", "kind"]), table["kind"])


def test_pipelines_on_a_mixed_table():
    train, test = birds(120, 0), birds(40, 1)
    models = {"_line": fitted(LogisticRegression(max_iter=999), train), "tree": fitted(DecisionTreeClassifier(), train)}
    options = {"id": "tag", "fixed": ["age"], "standardize": True, "fail_under": "1/100:0.5"}
    result = codim.study(train, "kind", test=test, models=models, **options)

    rows, line = test.set_index("tag"), models["_line"]
    margin = line.decision_function(rows) * np.where(rows["kind"] == "light", 1, -1)
    closed_form = margin.clip(0) / np.linalg.norm(line[-1].coef_[0, :2] * train[["mass", "distance"]].std(ddof=0))
    points = result.points.query("model == '_line'").set_index("row").loc[rows.index]
    assert points["distance"].to_numpy() == pytest.approx(closed_form, rel=1e-4, abs=1e-5)
    assert set(result.accuracy["kind"]) == {"exact"}
    assert result.summary["models"]["_line"]["median_radius"] == pytest.approx(np.median(closed_form), rel=1e-4)
    assert result.summary["passed"] and [each["model"] for each in result.summary["fail_under"]] == list(models)
    assert json.loads(result.report.with_name("summary.json").read_text()) == result.summary

    for name, model in models.items():
        changed = pd.read_csv(result.report.parent / f"adversarial/{name}.csv")
        before = rows.loc[changed["tag"]]
        assert len(changed) == (model.predict(rows) == rows["kind"]).sum()
        assert (model.predict(changed) != before["kind"]).all()
        assert (changed[["island", "age"]].to_numpy() == before[["island", "age"]].to_numpy()).all()
        assert changed["kind"].str[0].isin(["'", "l"]).all() and "distance_" in changed
    page = result.report.read_text()
    assert page.index("How robust") < page.index("What to do") < page.index("geometry")
    assert "srcdoc=" in result._repr_html_() and repr(result).endswith("report.html")


def threshold(at):
    layer = nn.Linear(3, 2)
    layer.load_state_dict({"weight": torch.tensor([[0.0, 0, 0], [0, 0, 1]]), "bias": torch.tensor([0, -at])})
    return layer


def test_one_more_model_computes_only_itself_and_a_changed_one_is_measured_again(monkeypatch):
    data, measured, radii = codim.Planes(1).sample(30), [], given.adapted_radii
    monkeypatch.setattr(given, "adapted_radii", lambda *a, **k: measured.append(a[1].module) or radii(*a, **k))
    first, second = threshold(1.0), threshold(0.5)
    alone = codim.study(data, model=first, name="s", fail_under=(0.9, 1))
    both = codim.study(data, models={"a": first, "b": second}, name="s", fail_under=(0.9, 1))
    assert measured == [first, second]
    assert alone.summary["passed"] and not both.summary["passed"]
    assert sorted(path.name for path in both.report.parent.glob("adversarial/*")) == ["a.npz", "b.npz"]

    first.bias.data[1] = -0.25
    with pytest.raises(UserError, match="the name s is held"):
        codim.study(data, models={"a": first, "b": second}, name="s")
    assert codim.study(data, model=first).points["distance"].min() == pytest.approx(0.25, abs=1e-5)


@pytest.fixture
def measured(monkeypatch):
    """The radii of each model that is measured. No report is written."""

    def unwritten(path, *_):
        return {path: b"", path.with_name("summary.json"): b'{"files": []}'}

    found, radii = [], given.adapted_radii
    monkeypatch.setattr(given, "adapted_radii", lambda *a, **k: found.append(radii(*a, **k)) or found[-1])
    monkeypatch.setattr(notebook, "study_files", unwritten)
    monkeypatch.setattr(notebook, "_last_study", {})
    return found


LOW_ROWS = np.linspace(0, 0.1, 30)[:, None], [0] * 27 + [1] * 3


def test_a_change_far_from_the_rows_is_noticed(measured, monkeypatch):
    def model(x):
        return (x[:, 0] > float(os.environ["LIMIT"])).astype(int)

    for limit in ("5.05", "5.05", "2.05", "2.05", "7.05"):
        monkeypatch.setenv("LIMIT", limit)
        codim.study(LOW_ROWS, model=model, bounds=(0, 9), effort=0.1)
    assert [np.median(each.per_point["distance"]) for each in measured] == pytest.approx([5, 2, 7], abs=0.05)


def test_a_model_that_hides_a_part_is_measured_every_time(measured):
    with closing(sqlite3.connect(":memory:")) as connection:
        for _ in range(2):
            codim.study(LOW_ROWS, model=lambda x: (x[:, 0] > connection.total_changes + 0.099).astype(int), effort=0.1)
    assert len(measured) == 2


def test_an_edited_model_is_imported_again(measured, folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (folder / "edited.py").write_text("from its_limit import AT\ndef build(): return lambda x: 1 * (x[:, 0] > AT)")
    for limit in (5.05, 5.05, 2.05):
        (folder / "its_limit.py").write_text(f"AT = {limit}")
        codim.study(LOW_ROWS, model="edited.py:build", bounds=(0, 9), effort=0.1)
    assert [np.median(each.per_point["distance"]) for each in measured] == pytest.approx([5, 2], abs=0.05)


def test_a_gate_does_not_pass_on_attacks_alone():
    """Both models keep every row at 0.9, but only the one can be read."""
    line = threshold(1.0)
    models = {"line": line, "wrapped": lambda x: codim.predict(line, x)}
    summary = codim.study(codim.Planes(1).sample(30), models=models, fail_under=(0.9, 1), effort=0.1).summary
    assert [(each["verdict"], each["passed"]) for each in summary["fail_under"]] == [("proved", True), ("open", False)]
    assert not summary["passed"] and "between 0.0% and 100.0%" in summary["verdicts"][1]
    assert "no solver reads this model" in summary["verdicts"][1]


def test_hardening_reaches_the_robust_feature_and_leaves_the_model_alone():
    """The first feature parts the classes by 0.02, and the second by 2. The model uses only the first."""
    rng, y = np.random.default_rng(0), np.arange(240) % 2
    x = np.c_[0.01 * (2 * y - 1), 2 * y - 1, rng.normal(size=240)].astype(np.float32)
    model = nn.Linear(3, 2)
    model.load_state_dict({"weight": torch.tensor([[-1.0, 0, 0], [1, 0, 0]]), "bias": torch.zeros(2)})
    before = copy.deepcopy(model.state_dict())
    plain = codim.study((x, y), model=model, norm="inf")
    assert "so the data allows better: try --harden" in " ".join(plain.summary["advice"])

    result = codim.study((x, y), model=model, norm="inf", harden=True, harden_eps="1/2", fail_under=(0.5, 1))
    kept = result.accuracy.query("epsilon == 0.5").set_index("model")["accuracy"]
    assert [each["verdict"] for each in result.summary["fail_under"]] == ["refuted", "proved"]
    assert (kept["given"], kept["given-hardened"]) == (0, 1)
    assert all(torch.equal(value, model.state_dict()[key]) for key, value in before.items())
    model.load_state_dict(torch.load(result.report.parent / "networks/given-hardened.pt"))
    assert codim.exact_radius(model, x, y, "inf").radius.min() > 0.5


@pytest.mark.slow
def test_the_studys_own_networks_come_back_in_the_datas_units():
    x, y = codim.Circles(2).sample(150, 0)
    x, test = 100 * x + 50, np.arange(len(y)) % 3 == 0
    result = codim.study((x[~test], y[~test]), test=(x[test], y[test]), standardize=True, codims=[0, 5], retrainings=1)
    for name in ("natural", "robust"):
        network = codim.shallow_network(x.shape[1])
        network.load_state_dict(torch.load(result.report.parent / f"networks/{name}.pt"))
        assert (
            (codim.predict(network, x[test]) == y[test]).mean() == result.summary["models"][name]["clean_accuracy"] == 1
        )
    assert set(pd.read_csv(result.report.with_name("embedding.csv"))["codim"]) == {0, 5}


def test_adversarial_images_still_fool_the_model_as_files(folder):
    rng = np.random.default_rng(0)
    for name, shade in (("dark", 90), ("pale", 160)):
        (folder / "pictures" / name).mkdir(parents=True)
        for number in range(12):
            pixels = (shade + rng.integers(-30, 30, (4, 5, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"pictures/{name}/{number}.png")
    model = nn.Sequential(nn.Flatten(), nn.Linear(60, 2))
    model[1].weight.data, model[1].bias.data = torch.tensor([[0.0], [1 / 60]]).repeat(1, 60), torch.tensor([0, -0.49])
    result = codim.study("pictures", model=model, norm="inf")
    files = list(result.report.parent.glob("adversarial/given/*/*.png"))
    assert len(files) == result.summary["n_points"] == 8
    for file in files:
        changed, original = (
            np.array(Image.open(each), float) for each in (file, folder.joinpath("pictures", *file.parts[-2:]))
        )
        assert (changed.mean() / 255 > 0.49) == (file.parent.name == "dark")
        assert np.abs(changed - original).max() < abs(original.mean() - 0.49 * 255) + 3


def test_a_change_below_one_grey_level_still_comes_back_as_a_file(folder):
    """XGBoost splits on a value that rows have, so the least change at all takes those across."""
    shades = np.r_[[50] * 9, 100, 100, 100, 100, 100, 130, 140, 150, 160]
    pixels, y = np.c_[shades, np.arange(18)].astype(np.uint8), (shades > 50).astype(int)
    for part in ("train", "test"):
        for number, (image, label) in enumerate(zip(pixels, y, strict=True)):
            (folder / f"grey/{part}/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.array([[image[0], 7]], np.uint8)).save(folder / f"grey/{part}/{label}/{number}.png")
    model = xgboost.XGBClassifier(n_estimators=1, n_jobs=1).fit(pixels * [1, 0] / 255, y)
    result = codim.study("grey", model=model)
    files = list(result.report.parent.glob("adversarial/given/test/*/*.png"))
    changed = np.concatenate([np.array(Image.open(file)) for file in files])
    assert sorted(changed.tolist()) == [[99, 7]] * 9 + [[100, 7]] * 9
    assert "fools your model on 5 of 18 rows" in " ".join(result.summary["warnings"])


def test_rows_keep_their_index_and_unmoved_values_and_a_name_takes_other_options():
    table = birds(60, 0).drop(columns=["tag", "island"]).sample(frac=1, random_state=0)
    x = table.drop(columns="kind")
    model = DecisionTreeClassifier(random_state=0).fit(x / 7, table["kind"])
    for options in ({"fixed": "age", "budgets": 0.5, "fail_under": None}, {"fixed": ["age"], "standardize": True}):
        result = codim.study(table.copy(), "kind", model=model, divide_by=7, name="kept", **options)
        changed = pd.read_csv(result.report.parent / "adversarial/given.csv")
        before = table.loc[changed["row"].str.removeprefix("index ").astype(int)]
        moved = np.abs(changed[x.columns].to_numpy() - before[x.columns].to_numpy())
        assert len(changed) > 15 and not moved[:, 2].any() and ((moved == 0) | (moved > 1e-3)).all()
        assert (model.predict(changed[x.columns] / 7) != before["kind"]).all()
    with pytest.raises(UserError, match="the name kept is held"):
        codim.study(table.assign(mass=table["mass"] + 1), "kind", model=model, divide_by=7, name="kept")


@pytest.mark.parametrize("budgets", [None, [0.01]])
def test_a_gate_gets_attacks_of_its_own(monkeypatch, budgets):
    """Here the attacks find nothing beyond the budgets that they are sent to."""

    def only_where_sent(attacks, *arguments):
        found = attack(attacks, *arguments)
        return found._replace(distance=np.where(found.distance <= max(attacks.budgets or [0]), found.distance, np.inf))

    attack = Attacks.on
    monkeypatch.setattr(Attacks, "on", only_where_sent)
    monkeypatch.setattr(Network, "structure", lambda self, x, **_: Structure("opaque"))
    monkeypatch.setattr(notebook, "_last_study", {})
    options = {"budgets": budgets, "fail_under": {0.7: 0.9}, "effort": 0.1}
    result = codim.study(codim.Planes(1).sample(30), model=threshold(0.5), **options)
    assert not result.summary["passed"] and result.summary["fail_under"][0]["accuracy"] == pytest.approx(0.5, abs=0.1)


def test_advice_is_not_misled_by_a_constant_model_or_by_a_poor_distance():
    rng, y = np.random.default_rng(0), np.arange(150) % 2
    x = np.c_[y + rng.normal(0, 0.05, 150), rng.normal(0, 500, 150)]
    models = {"constant": DummyClassifier().fit(x, y), "tree": DecisionTreeClassifier().fit(x, y)}
    advice = " ".join(codim.study((x, y), models=models, budgets=[2], effort=0.1).summary["advice"])
    assert "choose" not in advice and "overlap" not in advice and "yet “tree” gets 100.0% right" in advice


def test_freezing_a_layer_hardens_afresh():
    data, model = codim.Planes(1).sample(30), threshold(0.5)
    for frozen in (False, True):
        model.bias.requires_grad_(not frozen)
        result = codim.study(data, model=model, harden=True, harden_eps=0.8, harden_epochs=3)
        assert torch.load(result.report.parent / "networks/given-hardened.pt")["bias"].equal(model.bias) == frozen


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm": 1}, "^norm: "),
        ({"lable": "y"}, "^lable is unknown"),
        ({"models": [1]}, "needs a name for each"),
        ({"fail_under": "0.5:80"}, "^fail_under: an accuracy is a share"),
        ({"fail_under": 0.8}, "^fail_under: give a budget and an accuracy"),
    ],
)
def test_a_bad_keyword_is_named(options, message):
    with pytest.raises(UserError, match=message):
        codim.study(birds(9, 0), "kind", **options)


def test_an_image_that_moves_to_another_class_makes_other_data(folder):
    """The files keep their order and their contents, and one is named like an IDX file."""
    for name in ("a/cat.png", "a/idx_1.png", "b/owl.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    before = input_source(folder).sha256
    (folder / "a/idx_1.png").rename(folder / "b/idx_1.png")
    assert input_source(folder).sha256 != before


@pytest.mark.slow
def test_a_studys_own_networks_are_proved_as_they_are_exported():
    """Their float32 weights take latitudes and longitudes, although they were trained on standardised ones."""
    noise = np.random.default_rng(0).normal(size=(160, 2))
    x, y = (np.array([40.75, -73.98]) + 0.02 * noise).astype(np.float32), (noise.sum(1) > 0).astype(int)
    result = codim.study((x[40:], y[40:]), test=(x[:40], y[:40]), standardize=True, effort=0.2)
    network = codim.shallow_network(2)
    network.load_state_dict(torch.load(result.report.with_name("networks") / "natural.pt"))
    proved = result.points.query("model == 'natural'").set_index("row")["proved_distance"]
    lower = proved[[f"test row {row}" for row in range(40)]].to_numpy()
    turns = np.linspace(0, 2 * np.pi, 4000)
    steps = np.column_stack([np.cos(turns), np.sin(turns)]) * x[40:].std(0) * (1 - 2e-4)
    for row in np.flatnonzero(lower):
        assert (codim.predict(network, x[row] + lower[row] * steps) == y[row]).all()
    assert np.median(lower) > 0.3
