"""A user's model gets the data as it takes it, and is judged by its own class names."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import codim
from codim.datasets.dataset import Columns
from codim.errors import UserError
from codim.models.external.adapting import adapt_to_data, labels_like, places_among

RANDOM = np.random.default_rng(0)
X, Y, CLASSES = RANDOM.normal(size=(60, 4)).astype(np.float32), np.arange(60) % 3, ["0", "1", "2"]
LAST = (
    RANDOM.random((60, 5, 6, 3), np.float32) / 5 + 0.8 * np.eye(3, dtype=np.float32)[Y, None, None]
)  # Y is its colour
FIRST = np.ascontiguousarray(LAST.transpose(0, 3, 1, 2))


def scores_of(model, x):
    return model(torch.tensor(x)).detach()


def test_a_convolution_gets_its_channels_first_and_keeps_its_exact_radii():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 3, (5, 6)), nn.Flatten()).train()
    ready = adapt_to_data(model, LAST, CLASSES, Columns(scale=2.0))
    torch.testing.assert_close(ready.classifier.scores(LAST), scores_of(model, 2 * FIRST))
    assert "channels first" in ready.notes[0] and ready.module is model
    y = ready.classifier.predict(LAST)
    ours, theirs = codim.exact_radius(ready.classifier, LAST, y), codim.exact_radius(model, 2 * FIRST, y)
    np.testing.assert_allclose(ours.lower, theirs.lower / 2, rtol=1e-5)
    assert model.training and all(weight.requires_grad for weight in model.parameters())


def test_a_function_gets_its_channels_last():
    ready = adapt_to_data(lambda images: images.mean((1, 2)), FIRST, CLASSES)
    np.testing.assert_array_equal(ready.classifier.predict(FIRST), Y)
    assert "channels last" in ready.notes[0]


@pytest.mark.parametrize("fitted_on", [FIRST, LAST], ids=["first", "last"])
@pytest.mark.parametrize("given", [FIRST, LAST], ids=["first", "last"])
def test_a_model_of_flat_images_must_say_where_it_takes_the_channels(fitted_on, given):
    estimator, layer = LogisticRegression().fit(fitted_on.reshape(60, -1), Y), nn.Linear(90, 3)
    layer.load_state_dict({"weight": torch.tensor(estimator.coef_), "bias": torch.tensor(estimator.intercept_)})
    for model in (estimator, layer, nn.Sequential(nn.Flatten(), layer)):
        with pytest.raises(UserError, match="`channels_`"):
            adapt_to_data(model, given, CLASSES)
        model.channels_ = "first" if fitted_on is FIRST else "last"
        ready = adapt_to_data(model, given, CLASSES)
        np.testing.assert_array_equal(ready.classifier.predict(given), Y)
        assert ("channels" in "".join(ready.notes)) == (given is not fitted_on)


def test_an_estimator_of_flat_images_keeps_its_closed_form():
    estimator = LogisticRegression().fit(2 * LAST.reshape(60, -1), np.where(Y, "b", "a"))
    estimator.channels_ = "last"
    ready = adapt_to_data(estimator, LAST, ["a", "b"], Columns(scale=2.0))
    margins = np.abs(estimator.decision_function(2 * LAST.reshape(60, -1)))
    found = codim.exact_radius(ready.classifier, LAST, ready.targets[Y.clip(0, 1)])
    np.testing.assert_allclose(found.lower, margins / np.linalg.norm(2 * estimator.coef_), rtol=1e-4)


@pytest.mark.parametrize("shape", [(2, 2), (2, 2, 1), (1, 2, 2)])
def test_grey_images_gain_a_channel_or_go_flat(shape):
    images, convolution = X.reshape(60, *shape), nn.Sequential(nn.Conv2d(1, 3, 2), nn.Flatten())
    for model, taken in ((convolution, X.reshape(60, 1, 2, 2)), (nn.Linear(4, 3), X)):
        torch.testing.assert_close(
            adapt_to_data(model, images, CLASSES).classifier.scores(images), scores_of(model, taken)
        )


def test_a_network_that_needs_nothing_is_not_wrapped_and_others_get_their_own_units():
    model = nn.Linear(4, 3).double()
    assert adapt_to_data(model, X, CLASSES).classifier.model is model
    ready = adapt_to_data(model, X, CLASSES, Columns(list("abcd"), scale=[1, 2, 3, 4], offset=[1e8] * 4))
    torch.testing.assert_close(ready.classifier.scores(X), scores_of(model, X.astype(float) * [1, 2, 3, 4] + 1e8))


def test_a_network_that_names_its_columns_gets_them():
    (model := nn.Linear(3, 3)).feature_names_in_ = ["c", "a", "d"]
    ready = adapt_to_data(model, X, CLASSES, Columns(list("abcd")))
    torch.testing.assert_close(ready.classifier.scores(X), scores_of(model, X[:, [2, 0, 3]]))


def test_a_pipeline_gets_the_users_columns_and_a_network_is_asked_for_its_own():
    columns = Columns(["size", "kind"], {"kind": ["a", "b"]}, scale=[10, 1, 1], offset=[5, 0, 0])
    x = np.column_stack([X[:, 0], X[:, 1] > 0, X[:, 1] <= 0]).astype(np.float32)
    frame = pd.DataFrame({"kind": np.where(x[:, 1], "a", "b"), "size": 10 * x[:, 0] + 5})
    labels = np.where(X[:, 0] + X[:, 1] > 0, "yes", "no")
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(frame, labels)
    ready = adapt_to_data(pipeline, x, ["Yes", "No"], columns)
    np.testing.assert_array_equal(ready.classifier.predict(x), pipeline.predict(frame))
    assert (list(ready.targets), ready.notes, ready.module) == (["yes", "no"], [], None)
    with pytest.raises(UserError, match=r"`feature_names_in_`.*'size', 'kind=a', 'kind=b'"):
        adapt_to_data(nn.Linear(3, 2), x, ["0", "1"], columns)


@pytest.mark.parametrize("rule", [lambda table: table["b"] > 0, lambda array: array[:, 1] > 0])
def test_a_function_gets_a_table_or_else_an_array(rule):
    ready = adapt_to_data(rule, X, ["no", "yes"], Columns(list("abcd")))
    np.testing.assert_array_equal(ready.names_of(ready.classifier.predict(X)), np.where(X[:, 1] > 0, "yes", "no"))


def test_a_few_of_a_hugging_face_models_classes():
    inner = nn.Linear(4, 4)
    inner.config = SimpleNamespace(id2label={0: "tench", 1: "tabby, tabby cat", 2: "tiger cat", 3: "Egyptian cat"})
    ready = adapt_to_data(nn.Sequential(inner), X, ["egyptian_cat", "tabby"])
    assert list(ready.targets) == [3, 1]
    assert list(ready.names_of(np.arange(4))) == ["tench", "tabby", "tiger cat", "egyptian_cat"]


@pytest.mark.parametrize(
    ("own", "named", "classes", "places"),
    [
        ([0, 1, 2], False, ["2", "1", "0"], [0, 1, 2]),
        ([0, 1, 2], True, ["2", "1", "0"], [2, 1, 0]),
        ([0, 1, 2], True, ["1", "2", "3"], [0, 1, 2]),
        ([0, 1], True, ["no", "yes"], [0, 1]),
        ([-1.0, 1.0, 10.0], True, ["10", "-1"], [2, 0]),
        (["1", "10", "2"], True, ["1", "2", "10"], [0, 2, 1]),
        (["01", "001"], True, ["001", "01"], [1, 0]),
        ([False, True], True, ["TRUE", "FALSE"], [1, 0]),
        (["cat", "dog"], True, ["0", "1"], [0, 1]),
        (["cafe\u0301", "tea"], True, ["tea", "caf\xe9"], [1, 0]),
        (["maillot", "maillot, tank suit"], True, ["tank_suit", "maillot"], [1, 0]),
    ],
)
def test_classes_are_matched(own, named, classes, places):
    assert places_among(own, classes, named=named)[0] == places


@pytest.mark.parametrize(
    ("own", "classes", "message"),
    [
        (["negative", "positive"], ["negativ", "pos"], "no class 'negativ', 'pos'.*its 'negative'"),
        ([1, 2], ["0", "1"], "no class '0'"),
        (["crane", "crane", "hen"], ["crane", "hen"], r"several.*0 \(crane\), 1 \(crane\)"),
        (["tabby, tabby cat", "hen"], ["tabby", "tabby cat"], "are both"),
    ],
)
def test_classes_are_never_guessed_against_their_names(own, classes, message):
    with pytest.raises(UserError, match=message):
        places_among(own, classes, named=True)


@pytest.mark.parametrize(
    ("seen", "classes", "labels"),
    [
        ([1, 2], ["1", "2", "3"], [1, 2, 3]),
        ([0, 1], ["-1", "1"], [0, 1]),
        ([-1, 1], ["-1", "1"], [-1, 1]),
        ([0, 2], ["a", "b", "c"], [0, 1, 2]),
        (["B"], ["a", "b"], ["a", "B"]),
        ([3, 5, 8], ["3", "8"], [3, 8]),
    ],
)
def test_a_bare_predict_is_known_by_its_answers(seen, classes, labels):
    assert labels_like(seen, classes)[0] == labels


class Centred(nn.Module):
    def forward(self, x):
        return (x - x.mean(0))[:, :3]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Linear(5, 3), r"does not take this data.*\(4,\)"),
        (nn.Linear(4, 7), "scores 7 classes, but the data has 3"),
        (Centred(), "batch"),
        (lambda x: RANDOM.integers(3, size=len(x)), "call to call"),
        (lambda x: np.where(x[:, 0] > 0, "up", "down"), "predicts 'down', 'up'"),
        (LogisticRegression(), "not fitted"),
        (LogisticRegression().fit(X[:, :2], Y), "fitted on 2 features"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(model, message):
    with pytest.raises(UserError, match=message):
        adapt_to_data(model, X, CLASSES)
