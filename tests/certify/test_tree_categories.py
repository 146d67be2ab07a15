"""scikit-learn's trees with categories of their own, against the labels that they give every cell of a grid."""

import numpy as np
import pandas as pd
import pytest
from cells import by_enumeration
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, multiclass, tree
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import codim
from codim.datasets.dataset import Columns
from codim.errors import UserError
from codim.models.external.adapting import adapt_to_data

MARKED = {"categorical_features": [0, 2], "max_depth": 5, "random_state": 0}
MODELS = {
    "tree": lambda: tree.DecisionTreeClassifier(**MARKED),
    "extra tree": lambda: tree.ExtraTreeClassifier(**MARKED),
    "forest": lambda: ensemble.RandomForestClassifier(4, **MARKED),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(4, **MARKED),
    "bagging": lambda: ensemble.BaggingClassifier(tree.DecisionTreeClassifier(**MARKED), 3, random_state=0),
    "AdaBoost": lambda: ensemble.AdaBoostClassifier(tree.ExtraTreeClassifier(**MARKED), n_estimators=3, random_state=0),
}


def rows_of(seed, categories=6, classes=2):
    """Columns 0 and 2 hold categories, whose numbers are neither their codes nor in the order of their effects."""
    rng = np.random.default_rng(seed)
    first, second = rng.integers(categories, size=300), rng.integers(3, size=300)
    x = np.column_stack([10 * first - 15, rng.integers(-2, 3, 300), second + 0.5, rng.integers(-2, 3, 300)])
    scores = rng.normal(size=(categories, classes))[first] + rng.normal(size=(3, classes))[second]
    return x, (scores + x[:, 1::2] @ rng.normal(size=(2, classes))).argmax(1)


def enumerated(model, predict, x, y, norm):
    """`predict` takes rows like `x`, whose columns 1 and 3 may change."""
    trees = [member.tree_ for member in getattr(model, "estimators_", [model])]
    edges = [np.concatenate([each.threshold[each.feature == column] for each in trees]) for column in range(4)]
    edges[0] = edges[2] = np.empty(0)
    return by_enumeration(predict, edges, x, y, norm)


@settings(max_examples=4)
@given(seed=st.integers(0, 1000), categories=st.sampled_from([2, 6, 70]), norm=st.sampled_from([2, np.inf]))
@pytest.mark.parametrize("name", MODELS)
def test_numbers_that_stand_for_categories_never_change(name, seed, categories, norm):
    x, y = rows_of(seed, categories, classes=3 if "extra" in name else 2)
    model, x, y = MODELS[name]().fit(x, y), x[:5].copy(), y[:5]
    x[0, 0] = 1234  # a category that it never saw
    found = codim.exact_radius(model, x, y, norm)
    assert found.radius == pytest.approx(enumerated(model, model.predict, x, y, norm), abs=4e-6)
    fooled = np.isfinite(found.upper)
    assert (found.witness[fooled, ::2] == x[fooled, ::2]).all()
    assert not fooled.any() or (model.predict(found.witness[fooled]) != y[fooled]).all()


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # said by the forests' own `fit`
@pytest.mark.parametrize("name", ["tree", "forest", "extra trees", "bagging"])
def test_text_with_gaps_and_new_categories(name):
    def table(points):
        frame = pd.DataFrame(points, columns=["town", "age", "floor", "pay"])
        return frame.assign(town=frame["town"].map({-15: "York", -5: "Bath", 5: "Łódź", 15: "Ely", 99: "Rye"}))

    x, y = rows_of(0)  # two of its six towns have no name
    model = MODELS[name]().fit(table(x), y)
    x = x[:8].copy()
    x[:3, 0] = 99, 25, 5
    y = model.predict(table(x))
    found = codim.exact_radius(model, table(x), y)
    expected = enumerated(model, lambda points: model.predict(table(points)), x, y, 2)
    assert found.radius == pytest.approx(expected, abs=4e-6) and "ok" in found.status


def test_extra_trees_take_more_categories_than_a_set_holds():
    x, y = rows_of(0, categories=5000)
    model = ensemble.ExtraTreesClassifier(3, **MARKED).fit(x, y)
    assert len(set(x[:, 0])) > 256
    x, y = x[:10], model.predict(x[:10])
    assert codim.exact_radius(model, x, y).radius == pytest.approx(enumerated(model, model.predict, x, y, 2), abs=4e-6)


def test_behind_a_scaler_the_radius_is_in_the_tables_units():
    x, y = rows_of(1)
    front = make_column_transformer(("passthrough", [0, 2]), (StandardScaler(), [1, 3]))
    model = make_pipeline(front, ensemble.RandomForestClassifier(4, **MARKED | {"categorical_features": [0, 1]}))
    x, y = x[:6], model.fit(x, y).predict(x[:6])
    halves = [np.empty(0), np.arange(-2, 2.5, 0.5)] * 2
    assert codim.exact_radius(model, x, y).radius == pytest.approx(
        by_enumeration(model.predict, halves, x, y, 2), abs=4e-6
    )


def test_bagged_trees_that_take_different_columns_as_categories_are_attacked_with_all_of_those_fixed():
    x, y = rows_of(0)
    member = tree.DecisionTreeClassifier(categorical_features=[0])
    model = ensemble.BaggingClassifier(member, 2, max_features=3, random_state=0).fit(x, y)
    x, y = x[:5], model.predict(x[:5])
    with pytest.raises(TypeError, match="each has its own columns"):
        codim.exact_radius(model, x, y)
    found, held = codim.radius_bracket(model, x, y, effort=0.1), [each[0] for each in model.estimators_features_]
    fooled = np.isfinite(found.upper)
    assert fooled.any() and (found.witness[fooled][:, held] == x[fooled][:, held]).all()


@pytest.mark.parametrize(
    "wrap",
    [
        multiclass.OneVsRestClassifier,
        lambda forest: ensemble.VotingClassifier([("a", forest), ("b", tree.DecisionTreeClassifier(random_state=0))]),
        lambda forest: ensemble.BaggingClassifier(forest, 2, random_state=0),
    ],
)
def test_a_wrapper_around_forests_is_attacked_with_their_categories_fixed(wrap):
    x, y = rows_of(0)
    model = wrap(MODELS["forest"]()).fit(x, y)
    x, y = x[:4], model.predict(x[:4])
    with pytest.raises(TypeError, match="nor made of trees"):
        codim.exact_radius(model, x, y)
    found = codim.radius_bracket(model, x, y, effort=0.1)
    fooled = np.isfinite(found.upper)
    assert fooled.any() and (found.witness[fooled, ::2] == x[fooled, ::2]).all()


@pytest.mark.parametrize("standardized", [False, True])
@pytest.mark.parametrize(
    ("first", "step", "kept"),
    [(1, 1, True), (1234567, 1, True), (0.5, 0.25, True), (123456789, 11111111, False), (0, 1 / 3, False)],
)
def test_a_study_gives_the_model_its_own_categories_or_refuses(first, step, kept, standardized):
    x, y = rows_of(0)
    x[:, 0] = first + step * (x[:, 0] + 15) / 10
    model = MODELS["tree"]().fit(x, y)
    columns = Columns(list("abcd"), {}, *([x.std(0).tolist(), x.mean(0).tolist()] if standardized else []))
    points = columns.measured(x)
    if kept:
        assert (adapt_to_data(model, points, ["0", "1"], columns).classifier.predict(points) == model.predict(x)).all()
    else:
        with pytest.raises(UserError, match=r"\['a'\] as categories, and their numbers have more digits"):
            adapt_to_data(model, points, ["0", "1"], columns)
