import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, linear_model, neighbors, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

import codim
from codim.errors import UserError
from codim.models.external.inputs import FrameCodec, category_names
from codim.models.problem import as_classifier

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(80, 3)), columns=["a", "b c", "d"])
X = TABLE.to_numpy()
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
NAMES = np.array(["no", "yes"])[Y]
SMALL = {"n_estimators": 3, "n_jobs": 1}
MODELS = {
    "logistic": (lambda: linear_model.LogisticRegression().fit(TABLE, NAMES), "linear"),
    "kernel": (lambda: make_pipeline(preprocessing.StandardScaler(), svm.SVC()).fit(TABLE, NAMES), "opaque"),
    "neighbours": (lambda: neighbors.KNeighborsClassifier().fit(TABLE, NAMES), "opaque"),
    "forest": (lambda: ensemble.RandomForestClassifier(**SMALL).fit(TABLE, NAMES), "trees"),
    "XGBoost": (lambda: xgboost.XGBClassifier(**SMALL).fit(TABLE, Y), "trees"),
    "LightGBM": (lambda: lightgbm.LGBMClassifier(verbose=-1, **SMALL).fit(TABLE, NAMES), "trees"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_labels_are_the_models_own_from_an_array_or_a_table_in_any_order(name):
    model, kind = MODELS[name][0](), MODELS[name][1]
    classifier, own = as_classifier(model), model.predict(TABLE)
    assert (codim.predict(model, X) == own).all()
    assert (codim.predict(model, TABLE[["d", "a", "b c"]].assign(note="x")) == own).all()
    assert (classifier.classes[classifier.scores(X).argmax(1)] == own).all()
    assert classifier.structure(X).kind == kind and codim.predict(model, X[:0]).shape == (0,)
    with pytest.raises(UserError, match="fitted on 3 features, and the data has 2"):
        codim.predict(model, X[:, :2])


def test_scores_that_do_not_give_the_labels_are_not_used():
    model = FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.51).fit(X, Y)
    classifier = as_classifier(model)
    assert (classifier.predict(X) == model.predict(X)).all() and not classifier.has_scores


def test_a_function_may_give_labels_or_scores_and_cannot_change_the_callers_points():
    def in_place(points):
        points[:, 0] += points[:, 1]
        return points[:, 0] > 0

    x = X.copy()
    assert (codim.predict(in_place, x) == Y).all() and (x == X).all()
    scorer = as_classifier(lambda points: np.column_stack([-points[:, 0], points[:, 1]]))
    assert (scorer.predict(X) == Y).all() and scorer.has_scores


def test_what_is_no_classifier_is_refused():
    regression = lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, X[:, 0]), 1)
    for model, message in (
        (linear_model.LinearRegression().fit(X, Y), "which is no class"),
        (regression, "objective is 'regression'"),
        (ensemble.RandomForestClassifier(**SMALL).fit(X, np.column_stack([Y, 1 - Y])), "several labels"),
        (linear_model.LogisticRegression(), "is not fitted"),
        (xgboost.XGBClassifier(), "is not fitted"),
    ):
        with pytest.raises(UserError, match=message):
            codim.predict(model, X)


def test_categories_that_xgboost_knows_only_by_order_are_never_guessed():
    table = TABLE.assign(town=pd.Categorical(np.array(["Zürich", "Bern"])[Y], ["Zürich", "Bern"]))
    model = xgboost.XGBClassifier(enable_categorical=True, **SMALL).fit(table, Y)
    assert (codim.predict(model, table) == model.predict(table)).all()
    with pytest.raises(UserError, match="'town' only by their order"):
        codim.predict(model, table.astype({"town": str}))


@pytest.mark.parametrize("key", ["values", "utf8_bytes"])
def test_xgboosts_categories_are_read_under_either_name(key):
    stored = [{"offsets": [0, 3, 7], key: list(b"ElyBath")}, {"offsets": [], key: []}, {"values": [1, 3]}]
    assert category_names({"gradient_booster": {"model": {"cats": {"enc": stored}}}}) == {0: ["Ely", "Bath"], 2: [1, 3]}


def test_attacks_on_a_table_leave_its_categories_alone_and_return_a_table():
    table = TABLE.assign(
        town=np.where(X[:, 2] > 0, "Ely", "Bath"), member=X[:, 2] > 1, floor=np.arange(80) % 3
    ).set_axis(range(100, 180))
    front = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["town", "member", "floor"]), remainder="passthrough"
    )
    model = make_pipeline(front, neighbors.KNeighborsClassifier()).fit(table, NAMES)
    rows, labels = table[:3], model.predict(table[:3])
    found = codim.radius_bracket(model, rows, labels, bounds=(-5, 5), fixed=["d"], others=table, effort=0.05)
    kept = ["d", "town", "member", "floor"]
    assert (found.witness[kept] == rows[kept]).all(axis=None)
    assert (model.predict(found.witness) != labels).all()


@pytest.mark.parametrize("seed", range(12))
def test_a_table_of_any_column_types_survives_the_way_through_an_array(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(["float64", "float32", "uint8", "Int64", "bool", "str", "category"], rng.integers(1, 4))
    kinds = rng.choice(kinds, 5).tolist()
    frame = pd.DataFrame(rng.integers(3, size=(9, 5)), columns=[*"abc", 7, 3])
    frame = frame.astype(dict(zip(frame.columns, kinds, strict=True)))
    rows = (table := FrameCodec.of(frame)).rows(frame)
    whole = {name: float for name, kind in frame.dtypes.items() if kind.kind in "iu"}
    pd.testing.assert_frame_equal(back := table.frame(rows), frame.astype(whole), check_dtype="bool" not in kinds)
    assert rows.flags.c_contiguous and not np.shares_memory(back.to_numpy(), rows)
