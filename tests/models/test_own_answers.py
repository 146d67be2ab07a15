"""codim's labels are the model's own: from its own `predict` or label output, on columns matched by name."""

import io
import zipfile

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
import xgboost
from converted import column, model_of, node
from onnx import TensorProto, helper
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

import codim
from codim.datasets.dataset import Columns
from codim.errors import UserError
from codim.models.external.adapting import adapt_to_data

X = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
FRAME = pd.DataFrame(X.astype(float), columns=["a", "b"])


class Cautious(nn.Linear):
    """Its logit is the first feature, and it says 1 from −1 on."""

    def __init__(self):
        super().__init__(2, 1, bias=False)
        self.weight.data, self.classes_ = torch.tensor([[1.0, 0.0]]), ["1", "0"]

    def predict(self, x):
        return (self(torch.as_tensor(x).float())[:, 0] > -1).long().numpy()


def test_a_module_with_its_own_predict_must_say_which_is_meant():
    model = Cautious()
    for judge in (
        codim.exact_radius,
        codim.radius_bracket,
        codim.worst_case,
        lambda m, x, _: adapt_to_data(m, x, "01"),
    ):
        with pytest.raises(UserError, match=r"own `predict`.*codim.Returning"):
            judge(model, X, Y)
    declared = codim.Returning(model, "logits")
    np.testing.assert_allclose(codim.exact_radius(declared, X, Y).lower, np.abs(X[:, 0]), rtol=1e-3)
    assert list(adapt_to_data(declared, X, ["0", "1"]).targets) == [1, 0]
    found = codim.worst_case(model.predict, X[:8], model.predict(X[:8]), others=X, effort=0.3)
    np.testing.assert_allclose(found.distance, np.abs(X[:8, 0] + 1), rtol=0.02)


def test_a_layer_may_be_named_predict():
    model = nn.Sequential()
    model.add_module("predict", nn.Linear(2, 2))
    np.testing.assert_array_equal(codim.predict(model, X), model(torch.tensor(X)).argmax(1))


def test_changed_copies_of_known_classes_get_no_proof():
    class Contrary(codim.NearestNeighbor):
        def predict(self, x):
            return super().predict(x) * (np.asarray(x)[:, 1] < 9)

    class Folding(TransformerMixin, BaseEstimator):
        def fit(self, *_):
            return self

        def transform(self, x):
            return np.where(x > 9, -x, x)

        fit_resample = None

    patched = codim.NearestNeighbor(X, Y)
    patched.predict = Contrary(X, Y).predict
    hasty = lightgbm.LGBMClassifier(n_estimators=2, min_child_samples=2, verbose=-1, pred_early_stop=True).fit(X, Y)
    for model in (Contrary(X, Y), patched, make_pipeline(Folding(), LogisticRegression()).fit(X, Y), hasty):
        with pytest.raises(TypeError, match="cannot prove"):
            codim.exact_radius(model, X, Y)


def with_label(folder, *nodes, kind=TensorProto.INT64, names=("answer",)):
    """Its logits are (−x₀, x₀)."""
    front = [node("MatMul", "X w", "logits"), node("Softmax", "logits", "probabilities")]
    outputs = [column("probabilities", width=2), *(helper.make_tensor_value_info(n, kind, [None]) for n in names)]
    constants = {
        "w": np.float32([[-1, 1], [0, 0]]),
        "costs": np.float32([1, np.e]),
        "least": np.float32(1 / (1 + np.e)),
    }
    onnx.save(
        model_of([*front, *nodes], [column("X", width=2)], outputs, one=np.int64(1), **constants), folder / "m.onnx"
    )
    return folder / "m.onnx"


WEIGHTED = [node("Mul", "probabilities costs", "risk"), node("ArgMax", "risk", "place", axis=1, keepdims=0)]
THRESHOLD = [node("Gather", "probabilities one", "chance", axis=1), node("Greater", "chance least", "place")]


@pytest.mark.parametrize("kind", [TensorProto.INT64, TensorProto.FLOAT])
@pytest.mark.parametrize("nodes", [WEIGHTED, THRESHOLD], ids=["weighted", "threshold"])
def test_an_onnx_graphs_label_output_is_its_label(nodes, kind, tmp_path):
    """Both move the boundary to −0.5, and agree with the highest probability on these rows."""
    path = with_label(tmp_path, *nodes, node("Cast", "place", "answer", to=kind), kind=kind)
    x = np.float32([[-2, 0], [1, 1], [-3, 1], [2, 0]])
    found = codim.radius_bracket(codim.from_onnx(path, x), x, [0, 1, 0, 1], effort=0.3)
    assert (found.lower <= np.abs(x[:, 0] + 0.5)).all()
    np.testing.assert_allclose(found.upper, np.abs(x[:, 0] + 0.5), rtol=0.02)


def test_a_label_that_is_the_highest_logit_keeps_its_proof(tmp_path):
    path = with_label(tmp_path, node("ArgMax", "logits", "answer", axis=1, keepdims=0))
    np.testing.assert_allclose(codim.exact_radius(codim.from_onnx(path), X, Y).lower, np.abs(X[:, 0]), rtol=1e-3)


def test_two_label_outputs_need_a_name(tmp_path):
    nodes = *WEIGHTED, node("ArgMax", "logits", "other", axis=1, keepdims=0)
    with pytest.raises(UserError, match="several outputs that could be its labels"):
        codim.from_onnx(with_label(tmp_path, *nodes, names=("place", "other")))


def test_a_graph_that_scales_each_batch_sees_each_row_alone(tmp_path):
    nodes = [
        node("DynamicQuantizeLinear", "X", "bytes scale zero"),
        node("DequantizeLinear", "bytes scale zero", "coarse"),
        node("MatMul", "coarse w", "logits"),
    ]
    made = model_of(nodes, [column("X", width=2)], [column("logits", width=2)], w=np.float32([[-1, 1], [-1, 1]]))
    onnx.save(made, tmp_path / "m.onnx")
    session, y = onnxruntime.InferenceSession(tmp_path / "m.onnx"), X.sum(1) > 0
    found = codim.worst_case(codim.load_model(tmp_path / "m.onnx"), X[:9], y[:9] * 1, others=X, effort=0.1)
    assert [session.run(None, {"X": row[None]})[0].argmax() for row in found.witness] == list(~y[:9])


@pytest.mark.filterwarnings("ignore:.*categorical")
@pytest.mark.parametrize("spelling", [{"categorical_feature": "10"}, {"cat_feature": "0,10"}, {"cat_column": [10]}])
def test_lightgbms_categories_are_those_that_it_recorded(spelling):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 11))
    x[:, [0, 10]] = rng.integers(4, size=(300, 2))
    options = {"n_estimators": 4, "learning_rate": 0.7, "verbose": -1, "n_jobs": 1}
    model = lightgbm.LGBMClassifier(**options, **spelling).fit(x, x[:, 1] + x[:, 10] % 2 > 0.5)
    y = model.predict(x[:5])
    for each in (model, lightgbm.Booster(model_str=model.booster_.model_to_string())):
        found = codim.exact_radius(each, x[:5], y * 1 if each is not model else y)
        assert (found.witness[:, 10] == x[:5, 10]).all() and (found.witness[:, 1] != x[:5, 1]).all()
        assert (model.predict(found.witness) != y).all()


def test_nearest_neighbours_match_columns_by_name():
    frame = FRAME.assign(constant=1.0)
    model, shuffled = codim.NearestNeighbor(frame[5:], Y[5:]), frame.assign(extra=7.0).iloc[:5, [3, 1, 2, 0]]
    y = model.predict(frame[:5])
    np.testing.assert_array_equal(model.neighbors(shuffled, 2), model.neighbors(frame[:5], 2))
    np.testing.assert_array_equal(codim.predict(model, shuffled), y)
    ours, plain = (codim.exact_radius(model, rows, y, fixed=["b"]) for rows in (shuffled, frame[:5]))
    pd.testing.assert_frame_equal(ours.witness[frame.columns], plain.witness)
    ready = adapt_to_data(model, shuffled.to_numpy(), ["0", "1"], Columns(list(shuffled.columns)))
    np.testing.assert_array_equal(ready.classifier.predict(shuffled.to_numpy()), y)
    with pytest.raises(UserError, match="lacks the columns 'a'"):
        model.predict(frame.drop(columns="a"))


class ByName:
    """It looks up its column in a table, and takes the first one of an array."""

    def fit(self):
        return self

    def predict(self, x):
        return np.asarray(x["a"] if isinstance(x, pd.DataFrame) else x[:, 0]) > 0


class Listing(ByName):
    feature_names_, n_features_in_ = ("a", "b"), 2


class OfArrays(ByName):
    def predict(self, x):
        return x[:, 1] > 0


@pytest.mark.parametrize("model", [ByName(), Listing(), OfArrays()])
def test_any_estimator_gets_a_table_as_it_would_take_it(model):
    np.testing.assert_array_equal(codim.predict(model, FRAME[["b", "a"]]), Y)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_probability_from_a_function(shape):
    def chance(x):
        return (1 + np.tanh(x[:, 0]).reshape(shape)) / 2

    np.testing.assert_array_equal(codim.predict(chance, X), Y)
    found = codim.worst_case(chance, X[:5], Y[:5], others=X, effort=0.3)
    np.testing.assert_allclose(found.distance, np.abs(X[:5, 0]), rtol=0.02)
    for other in (lambda x: 0.5 + x[:, 0].reshape(shape) / 50, LinearRegression().fit(X, 0.5 + X[:, 0] / 1e6)):
        with pytest.raises(UserError, match="is no class"):
            codim.predict(other, X)


def test_embeddings_are_predicted_and_their_codes_are_not_attacked():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(3, 2)

        def forward(self, x):
            return 0.1 * self.table(x[:, 2].long()) + x[:, :2]

    torch.manual_seed(0)
    tokens, reader = torch.randint(9, (20, 4)), nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(8, 2))
    np.testing.assert_array_equal(codim.predict(reader, tokens), y := reader(tokens).argmax(1))
    with pytest.raises(UserError, match="only whole numbers"):
        codim.worst_case(reader, tokens, y)
    model, rows = Mixed(), torch.cat([torch.tensor(X[:6]), torch.arange(6)[:, None] % 3], 1)
    y, lead = model(rows).argmax(1), model(rows).diff()[:, 0].abs().detach()
    np.testing.assert_allclose(codim.worst_case(model, rows, y, fixed=[2]).distance, lead / 2**0.5, rtol=0.01)
    with pytest.raises(UserError, match=r"IndexError.*`fixed`"):
        codim.pgd(model, rows, y, 9.0)


def test_the_missing_value_of_pandas():
    frame = FRAME.convert_dtypes()
    model = make_pipeline(SimpleImputer(missing_values=pd.NA), LogisticRegression()).fit(frame, Y)
    expected = np.abs(model.decision_function(frame)) / np.linalg.norm(model[-1].coef_)
    np.testing.assert_allclose(codim.exact_radius(model, frame, model.predict(frame)).radius, expected, rtol=1e-6)
    flagged = frame.assign(flag=pd.array([True, None, False, True] * 10))
    trees = xgboost.XGBClassifier(n_estimators=2, n_jobs=1).fit(flagged, Y)
    assert (trees.predict(codim.exact_radius(trees, flagged, Y).witness) != Y).all()
    with pytest.raises(ValueError, match="row 1 of y is NaN"):
        codim.exact_radius(model, frame[:2], pd.array(["0", None]))


def rewritten(content, change):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(copy := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return copy.getvalue()


def test_an_export_that_was_made_on_a_gpu_loads_without_one(tmp_path):
    def on_card(name, content):
        if name.endswith(".pt"):
            return rewritten(content, lambda _, part: part.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:7"))
        return content.replace(b'"cpu", "index": null', b'"cuda", "index": 7')

    model, x = nn.Linear(2, 3), torch.tensor(X)
    torch.export.save(torch.export.export(model, (x,)), file := io.BytesIO())
    (tmp_path / "m.pt2").write_bytes(moved := rewritten(file.getvalue(), on_card))
    assert moved.count(b"cuda") > 3
    torch.testing.assert_close(codim.load_model(tmp_path / "m.pt2", device="cpu")(x), model(x))


def test_declared_probabilities_keep_their_proof():
    torch.manual_seed(0)
    model = nn.Linear(2, 3)
    declared, y = codim.Returning(nn.Sequential(model, nn.Softmax(1)), "probabilities"), codim.predict(model, X)
    ours, plain = (codim.exact_radius(each, X, y).lower for each in (declared, model))
    np.testing.assert_allclose(ours, plain, atol=1e-4)


class Nudged(nn.Module):
    """Its threshold is 0 for a row alone, and moves a little with the size of the batch."""

    def forward(self, x):
        return 5 * (x[:, :1] + 0.004 * (len(x) > 1))


@pytest.mark.parametrize("gradients", [True, False])
def test_witnesses_hold_alone_and_together(gradients):
    module, x = codim.Returning(Nudged(), "logits"), X[np.abs(X[:, 0]) > 0.5][:6]

    def labels(rows):
        return module(torch.tensor(rows)).argmax(1).numpy()

    found = codim.worst_case(module if gradients else labels, x, y := labels(x), effort=0.2)
    assert (labels(found.witness) != y).all() and [labels(row[None]) for row in found.witness] == list(1 - y)
    np.testing.assert_allclose(found.distance, np.abs(x[:, 0]), rtol=0.04)


def test_labels_that_need_company_or_luck_are_refused():
    x, rng = X[np.abs(X[:, 0]) > 0.5][:12], np.random.default_rng(0)
    with pytest.raises(UserError, match="with the batch"):
        codim.worst_case(lambda rows: (rows[:, 0] > 0) * (len(rows) > 1), x, x[:, 0] > 0, effort=0.1)
    with pytest.raises(UserError, match="from call to call"):
        codim.worst_case(lambda rows: rows[:, 0] > 0.02 * rng.normal(size=len(rows)), x, x[:, 0] > 0, effort=0.1)


def test_an_onnx_label_is_never_passed_over(tmp_path):
    as_whole = node("Cast", "place", "class_labels", to=TensorProto.INT64)
    model = codim.from_onnx(with_label(tmp_path, *THRESHOLD, as_whole, names=["class_labels"]))
    np.testing.assert_array_equal(codim.predict(model, X), X[:, 0] > -0.5)
    chosen = node("Where", "place least chance", "answer")
    with pytest.raises(UserError, match="'answer' beside its scores"):
        codim.from_onnx(with_label(tmp_path, *THRESHOLD, chosen, kind=TensorProto.FLOAT))


@pytest.mark.parametrize(
    "pack", [lambda z, label: (label.long(), z), lambda z, label: {"logits": z, "label": label * 1.0}]
)
def test_a_forward_that_returns_labels_too_must_say_that_they_follow_its_scores(pack):
    class Both(nn.Module):
        def forward(self, x):
            return pack(x + 0, x[:, 1] > 1)

    with pytest.raises(UserError, match="labels beside its scores"):
        codim.predict(Both(), X)
    np.testing.assert_array_equal(codim.predict(codim.Returning(Both(), "logits"), X), X.argmax(1))
