"""Each kind of file gives back the model that was saved in it."""

import os
import pickle
import sys

import joblib
import lightgbm
import numpy as np
import pytest
import skops.io
import torch
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree._tree import Tree
from torch import nn

import codim
from codim.errors import UserError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 4)).astype(np.float32)
Y = (X[:, :3] + RANDOM.normal(size=(90, 3))).argmax(1)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a user's module, and gives the place of its function `build`."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(text, folder="."):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "my_net.py").write_text(text)
        return f"{tmp_path / folder}/my_net.py:build"

    yield write
    sys.modules.pop("my_net", None)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3))


def exported(model, folder, dynamic=True):
    shapes = [{0: torch.export.Dim("batch")}] if dynamic else None
    torch.export.save(torch.export.export(model, (torch.tensor(X[:4]),), dynamic_shapes=shapes), folder / "net.pt2")
    return folder / "net.pt2"


@pytest.mark.parametrize("dynamic", [True, False])
def test_an_export_has_the_eager_gradients(tmp_path, dynamic):
    eager, x, y = network().eval(), X[:9], Y[:9]
    loaded = codim.load_model(exported(eager, tmp_path, dynamic))
    np.testing.assert_allclose(codim.bim(loaded, x, y, 1, 2), codim.bim(eager, x, y, 1, 2), atol=1e-5)


@pytest.mark.parametrize("left_out", [1, 3], ids=["dropout", "batch norm"])
def test_an_export_in_training_mode_is_refused(tmp_path, left_out):
    model = network()
    del model[left_out]
    with pytest.raises(UserError, match="training mode"):
        codim.load_model(exported(model, tmp_path))


class Shifted(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.0, training=True) + torch.arange(4, device="cpu")


def test_the_devices_in_an_exports_graph_move_too(tmp_path):
    moved = codim.load_model(exported(Shifted(), tmp_path), device="meta")
    assert moved(torch.zeros(3, 4, device="meta")).is_meta


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("m.skops", skops.io.dump),
        ("m.JOBLIB", joblib.dump),
        ("m.pkl", lambda model, path: joblib.dump(model, path, compress=3)),
        ("m.pickle", lambda model, path: path.write_bytes(pickle.dumps(model))),
    ],
)
def test_a_pipeline_comes_back(tmp_path, name, save):
    model = make_pipeline(StandardScaler(), RandomForestClassifier(2, random_state=0)).fit(X, np.array(list("abc"))[Y])
    save(model, tmp_path / name)
    np.testing.assert_array_equal(codim.predict(codim.load_model(tmp_path / name), X), model.predict(X))


def test_a_pickle_of_a_notebooks_class_gets_its_remedy(tmp_path):
    (tmp_path / "m.pkl").write_bytes(b"c__main__\nMyScaler\n.")
    with pytest.raises(UserError, match=r"MyScaler.*Move that code into a module"):
        codim.load_model(tmp_path / "m.pkl")


def test_a_tree_of_an_earlier_scikit_learn_gets_its_remedy(tmp_path):
    class EarlierTree:
        def __reduce__(self):
            return Tree, (2, np.array([2]), 1)  # without the counts of categories

    joblib.dump(EarlierTree(), tmp_path / "m.joblib")
    with pytest.raises(UserError, match="another version of its library"):
        codim.load_model(tmp_path / "m.joblib")


def test_a_skops_file_of_trees_with_categories_comes_back(tmp_path):
    x = np.arange(80).reshape(40, 2) % 6
    skops.io.dump(
        model := RandomForestClassifier(3, categorical_features=[0]).fit(x, x[:, 0] == 2), tmp_path / "m.skops"
    )
    np.testing.assert_array_equal(codim.load_model(tmp_path / "m.skops").predict_proba(x), model.predict_proba(x))


def test_a_skops_file_brings_no_function_along(tmp_path):
    skops.io.dump(make_pipeline(FunctionTransformer(os.getcwd), LogisticRegression()), tmp_path / "m.skops")
    with pytest.raises(UserError, match=r"getcwd.*could run"):
        codim.load_model(tmp_path / "m.skops")


@pytest.mark.parametrize("name", ["m.json", "m.ubj"])
def test_xgboost_keeps_its_early_stop(tmp_path, name):
    model = xgboost.XGBClassifier(n_estimators=20, early_stopping_rounds=8, n_jobs=1)
    model.fit(X[:60], Y[:60], eval_set=[(X[60:], Y[60:])], verbose=False).save_model(tmp_path / name)
    points = np.random.default_rng(1).normal(size=(300, 4))
    every_round = model.get_booster().inplace_predict(points).argmax(1)
    assert (every_round != model.predict(points)).any()
    np.testing.assert_array_equal(codim.predict(codim.load_model(tmp_path / name), points), model.predict(points))
    model.get_booster().save_model(tmp_path / name)
    np.testing.assert_array_equal(codim.predict(codim.load_model(tmp_path / name), points), every_round)


def test_lightgbm_survives_windows_line_ends_and_a_cut_is_refused(tmp_path):
    model = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1).fit(X, Y)
    text, path = model.booster_.model_to_string(), tmp_path / "m.txt"
    path.write_text(text, "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(codim.predict(codim.load_model(path), X), model.booster_.predict(X).argmax(1))
    path.write_text(text[: text.index("Tree=2") + 50])
    with pytest.raises(UserError, match="not a whole LightGBM"):
        codim.load_model(path)


@pytest.mark.parametrize("suffix", [".pt2", ".onnx", ".skops", ".joblib", ".json", ".ubj", ".txt"])
@pytest.mark.parametrize("content", [b"", b'{"learner": 3'])
def test_a_damaged_file_is_named(tmp_path, suffix, content):
    (path := tmp_path / f"broken{suffix}").write_bytes(content)
    with pytest.raises(UserError, match=f"broken{suffix}"):
        codim.load_model(path)


@pytest.mark.parametrize(("library", "name", "extra"), [("xgboost", "m.json", "trees"), ("onnx", "m.onnx", "onnx")])
def test_a_missing_library_gets_its_install_command(tmp_path, monkeypatch, module, library, name, extra):
    monkeypatch.setitem(sys.modules, library, None)
    (tmp_path / name).touch()
    for model in (tmp_path / name, module(f"import {library}")):
        with pytest.raises(UserError, match=rf"pip install '\.\[{extra}\]'"):
            codim.load_model(model)


def test_a_function_gets_its_weights(tmp_path, module):
    place, trained = module("import torch\ndef build(): return torch.nn.Linear(4, 3)"), nn.Linear(4, 3)
    torch.save(trained.state_dict(), weights := tmp_path / "weights.pt")
    assert torch.equal(codim.load_model(place, weights).weight, trained.weight)
    with pytest.raises(UserError, match="A state dict goes in `weights`"):
        codim.load_model(weights)
    with pytest.raises(UserError, match="gave a int"):
        codim.load_model(module("def build(): return 3", "other"))


def test_a_function_draws_the_same_numbers_each_time_and_leaves_the_callers(module):
    place = module(
        "import numpy as np, random\ndef build():\n w = np.random.rand(), random.random()\n return lambda x: w"
    )
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert codim.load_model(place)(X) == codim.load_model(place)(X)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_modules_of_one_name_in_two_folders_are_two_models(module):
    places = [module(f"def build(): return lambda x: {number}", f"run{number}") for number in (1, 2)]
    assert [codim.load_model(place)(X) for place in [*places, places[0]]] == [1, 2, 1]
