"""ONNX files give the labels and radii of the models that they were made from."""

import copy

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from converted import classifier, column, model_of, node
from onnx import TensorProto, helper, numpy_helper
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

import codim
from codim.cache.fingerprints import fingerprint
from codim.datasets.dataset import Columns
from codim.errors import UserError
from codim.models.classifier import Network
from codim.models.external.adapting import adapt_to_data
from codim.models.external.onnx import OnnxModel

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(50, 4)).astype(np.float32), RANDOM.normal(size=(4, 2)).astype(np.float32)
NAMES = np.array(["ant", "bee", "cow"])[X[:, :3].argmax(1)]


def saved(model, folder, **options):
    onnx.save(model, folder / "m.onnx", **options)
    return folder / "m.onnx"


def graph(nodes, rows="n", shape=(4,), **constants):
    """From the input x to the output z."""
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [rows, *shape])
    z = helper.make_tensor_value_info("z", TensorProto.FLOAT, None)
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    made = helper.make_graph([helper.make_node(*node) for node in nodes], "test", [x], [z], weights)
    return helper.make_model(made, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def linear(weight=W):
    return graph([("MatMul", ["x", "w"], ["z"])], w=weight)


def test_a_linear_graph_gets_the_closed_form(tmp_path):
    made = graph([("Reshape", ["x", "flat"], ["v"]), ("MatMul", ["v", "w"], ["z"])], 1, flat=[1, 4], w=W)
    model = codim.load_model(saved(made, tmp_path, save_as_external_data=True, size_threshold=0))
    normal = W[:, 1] - W[:, 0]
    found = codim.exact_radius(model, X, (X @ normal > 0).astype(int))
    np.testing.assert_allclose(found.lower, np.abs(X @ normal) / np.linalg.norm(normal), rtol=1e-4)
    assert fingerprint(model) == fingerprint(copy.deepcopy(model)) is not None
    assert fingerprint(OnnxModel(saved(linear(), tmp_path))) != fingerprint(OnnxModel(saved(linear(-W), tmp_path)))


@pytest.mark.parametrize("flat", [[1, 4], [4, -1], [4, 1, 4]])
def test_a_fixed_batch_takes_any_number_of_rows(tmp_path, flat):
    nodes = [("Reshape", ["x", "flat"], ["v"]), ("MatMul", ["v", "w"], ["z"])]
    path = saved(graph(nodes, flat[0], (2, 2), flat=flat, w=W), tmp_path)
    images, labels = X[:7].reshape(7, 2, 2), (X[:7] @ W).argmax(1)
    np.testing.assert_allclose(OnnxModel(path).decision_function(images), X[:7] @ W, atol=1e-5)
    moved = np.asarray(codim.fgsm(codim.from_onnx(path), images, labels, 0.1, "inf"))
    steps = 0.1 * np.sign(W[:, 1 - labels] - W[:, labels]).T
    np.testing.assert_allclose(moved.reshape(7, 4), X[:7] + steps, atol=1e-6)


def test_onnx_runtime_decides_the_close_calls(tmp_path):
    model, normal = codim.from_onnx(saved(linear(), tmp_path)), W[:, 1] - W[:, 0]
    model.graph.w[:, 0] *= 1 + 1e-5  # as if it rounded otherwise
    on_boundary = X - np.outer(X @ normal, normal) / (normal @ normal)
    np.testing.assert_array_equal(codim.predict(model, on_boundary), model.original.predict(on_boundary))


def test_a_conversion_with_other_outputs_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr("onnx2fx.convert", lambda _: nn.Linear(4, 2))
    ready = adapt_to_data(codim.from_onnx(saved(linear(), tmp_path)), X, ["0", "1"])
    assert not isinstance(ready.classifier, Network) and "without gradients" in ready.notes[0]
    np.testing.assert_allclose(ready.classifier.scores(X), X @ W, atol=1e-5)


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_one_column_is_read_by_what_it_does(tmp_path, last):
    path = saved(graph([("MatMul", ["x", "w"], ["v"]), (last, ["v"], ["z"])], w=W[:, :1]), tmp_path)
    model, logits = OnnxModel(path), X @ W[:, 0]
    model.predict(X[(logits > 0) & (logits < 1)])  # these could be either
    np.testing.assert_allclose(np.diff(model.decision_function(X))[:, 0], logits, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Stochastic")
@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), RandomForestClassifier(3, random_state=0), MLPClassifier((5,), max_iter=9)]
)
def test_scikit_learns_files_keep_their_class_names(tmp_path, estimator, zipmap):
    estimator.set_params(random_state=0).fit(X, NAMES)
    model = codim.load_model(saved(classifier(estimator, zipmap), tmp_path))
    np.testing.assert_array_equal(codim.predict(model, X), estimator.predict(X))
    ready = adapt_to_data(model, X, ["cow", "ant"])
    np.testing.assert_array_equal(ready.names_of(ready.classifier.predict(X)), estimator.predict(X))
    assert list(ready.names_of(ready.targets)) == ["cow", "ant"]
    np.testing.assert_allclose(torch.softmax(ready.classifier.scores(X), 1), estimator.predict_proba(X), atol=1e-5)
    assert isinstance(ready.classifier, Network) == isinstance(estimator, MLPClassifier)


def test_an_input_for_each_column_is_matched_by_name(tmp_path):
    columns = Columns(["kind", "size (cm)", "age"], {"kind": ["a", "b"]})
    x = np.column_stack([X[:, 0] > 0, X[:, 0] <= 0, X[:, 1:3]]).astype(np.float32)
    frame = pd.DataFrame({"age": x[:, 3], "size (cm)": x[:, 2], "kind": np.where(x[:, 0], "a", "b")})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["size (cm)", "age"]))
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(frame, NAMES)
    scaler = encoder.named_transformers_["standardscaler"]
    inputs = [column("age"), column("size__cm_"), column("kind", TensorProto.STRING)]  # as converters spell names
    front = [
        node("OneHotEncoder", "kind", "marks", cats_strings=["a", "b"]),
        node("Reshape", "marks pairs", "kinds"),
        node("Concat", "size__cm_ age", "numbers", axis=1),
        node("Scaler", "numbers", "scaled", offset=scaler.mean_.tolist(), scale=(1 / scaler.scale_).tolist()),
        node("Concat", "kinds scaled", "X", axis=1),
    ]
    model = codim.from_onnx(saved(classifier(pipeline[-1], inputs=inputs, front=front, pairs=[-1, 2]), tmp_path))
    ready = adapt_to_data(model, x, ["ant", "bee", "cow"], columns)
    np.testing.assert_array_equal(ready.classifier.predict(x), pipeline.predict(frame))
    with pytest.raises(UserError, match="needs the columns 'age'"):
        codim.predict(model, frame.drop(columns="age"))


def test_a_regressor_is_refused(tmp_path):
    regressor = node("LinearRegressor", "X", "variable", coefficients=[1.0, 0.0, 0.0, 0.0], intercepts=[0.0])
    with pytest.raises(UserError, match="no classifier"):
        codim.from_onnx(saved(model_of([regressor], [column("X", width=4)], [column("variable")]), tmp_path))


def test_an_embedding_is_not_taken_for_the_scores(tmp_path):
    made = graph([("MatMul", ["x", "w"], ["z"]), ("MatMul", ["z", "v"], ["last"])], w=W, v=W.T.copy())
    made.graph.output.append(helper.make_tensor_value_info("last", TensorProto.FLOAT, None))
    with pytest.raises(UserError, match="several outputs"):
        OnnxModel(saved(made, tmp_path))
    made.graph.output.reverse()
    np.testing.assert_array_equal(OnnxModel(saved(made, tmp_path)).predict(X), (X @ W @ W.T).argmax(1))


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 3, 2, 1], [2, 1, 0, 3]], ids=["in place", "last", "first"])
def test_a_network_must_say_where_it_takes_the_categories(order, tmp_path):
    columns = Columns(["size", "kind", "age"], {"kind": ["b", "a"]})
    x = np.random.default_rng(1).normal(size=(300, 4)).astype(np.float32)
    x[:, 1], x[:, 2] = x[:, 1] > 0, x[:, 1] <= 0
    weight = np.array([[0, 1], [0, -2], [0, 1.5], [0, -0.5]], np.float32)
    y, layer = (x[:, order] @ weight).argmax(1), nn.Linear(4, 2, bias=False)
    layer.load_state_dict({"weight": torch.tensor(weight.T)})
    path = saved(linear(weight), tmp_path)
    for model in (layer, OnnxModel(path), codim.from_onnx(path), lambda rows: rows[:, :4] @ weight):
        with pytest.raises(UserError, match="`feature_names_in_`"):
            adapt_to_data(model, x, ["0", "1"], columns)
        model.feature_names_in_ = np.array(["size", "kind_b", "kind=a", "age"])[order].tolist()
        np.testing.assert_array_equal(adapt_to_data(model, x, ["0", "1"], columns).classifier.predict(x), y)
