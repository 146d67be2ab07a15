import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.optimize import linprog
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import codim
from codim.certify.brackets import bracket
from codim.datasets.dataset import Columns
from codim.errors import UserError
from codim.geometry.threat import Threat
from codim.models.external.estimators import Estimator
from codim.models.problem import as_classifier

NUMBERS, TOWNS = ["age", "net pay"], ["York", "Bath", "Ely", "Hull"]
SMALL = {"n_estimators": 5, "max_depth": 3, "random_state": 0, "n_jobs": 1}
FROM_DTYPE = {"categorical_features": "from_dtype"}


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"age": rng.integers(-1, 4, 200), "town": rng.choice(TOWNS, 200)})
    x["net pay"], x["floor"] = rng.integers(0, 4, 200).astype(float), rng.integers(1, 4, 200)
    score = x["age"] - x["net pay"] + 1.5 * x["town"].isin(["York", "Ely"]) + (x["floor"] == 2) + rng.normal(size=200)
    return x.set_axis(x.index[::-1]), (score > 1).to_numpy().astype(int)


def encoded(last, encoder=None, numbers=None, **options):
    numbers = numbers or make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler())
    parts = (encoder or preprocessing.OneHotEncoder(), ["town", "floor"]), (numbers, NUMBERS)
    return make_pipeline(make_column_transformer(*parts, **options), last)


PIPELINES = {
    "one-hot forest": lambda: encoded(ensemble.RandomForestClassifier(**SMALL)),
    "ordinal LightGBM": lambda: encoded(lightgbm.LGBMClassifier(verbose=-1, **SMALL), preprocessing.OrdinalEncoder()),
    "one-hot XGBoost": lambda: encoded(xgboost.XGBClassifier(**SMALL)),
    "sparse XGBoost": lambda: encoded(xgboost.XGBClassifier(**SMALL), numbers="passthrough", sparse_threshold=1),
    "XGBoost's categories": lambda: xgboost.XGBClassifier(enable_categorical=True, max_cat_to_onehot=1, **SMALL),
    "LightGBM's categories": lambda: lightgbm.LGBMClassifier(verbose=-1, min_data_per_group=5, **SMALL),
    "histograms' categories": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5),
    "a tree's categories": lambda: tree.DecisionTreeClassifier(max_depth=5, random_state=0, **FROM_DTYPE),
    "a forest's categories": lambda: ensemble.RandomForestClassifier(**SMALL, **FROM_DTYPE),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names, but RandomForest")  # said by its own `fit`
@pytest.mark.parametrize("name", PIPELINES)
def test_trees_stay_exact_with_fixed_categories_in_a_table_and_in_standardized_units(name, people):
    x, y = people
    if "categories" in name:
        x = x.astype({"town": pd.CategoricalDtype(TOWNS), "floor": "category"})
    model, rows, labels = PIPELINES[name]().fit(x, y), x[:6], y[:6]
    scale, offset = np.array([0.7, 1.3]), np.array([0.9, 1.6])

    def enumerated(unit):
        for place, (_, row) in enumerate(rows.iterrows()):
            # LightGBM also splits at 0, which is the mean behind a scaler.
            edges = {name: np.r_[np.arange(-1, 4, 0.5), x[name].mean()] for name in NUMBERS}
            axes = [np.r_[0, row[name], cuts - 1e-6, cuts + 1e-6] for name, cuts in edges.items()]
            grid = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
            changed = rows.iloc[[place] * len(grid)].assign(**dict(zip(NUMBERS, grid.T, strict=True)))
            steps = (grid - row[NUMBERS].to_numpy(float))[model.predict(changed) != labels[place]]
            yield np.linalg.norm(steps / unit, axis=1).min(initial=np.inf)

    found = codim.exact_radius(model, rows[rows.columns[::-1]], labels)
    assert found.radius == pytest.approx(list(enumerated(1)), abs=4e-6) and "ok" in found.status
    fooled = np.isfinite(found.upper)
    witness = found.witness[rows.columns][fooled]
    assert (model.predict(witness) != labels[fooled]).all()
    assert (witness[["town", "floor"]] == rows[fooled][["town", "floor"]]).all(axis=None)

    # A study has a feature for each town, and holds the floor as a standardized float32 like any number.
    columns = Columns(list(x), {"town": sorted(TOWNS)}, [0.7, 1, 1, 1, 1, 1.3, 0.81], [0.9, 0, 0, 0, 0, 1.6, 2.07])
    numbers = (rows[NUMBERS].to_numpy() - offset) / scale
    towns, floor = rows["town"].to_numpy()[:, None] == sorted(TOWNS), (rows["floor"].to_numpy(float) - 2.07) / 0.81
    points = np.column_stack([numbers[:, 0], towns, numbers[:, 1], floor]).astype(np.float32)
    found, _ = bracket(
        Estimator(model, columns), points, labels, Threat.around(points, 2, fixed=[1, 2, 3, 4]), "solver"
    )
    assert found.radius == pytest.approx(list(enumerated(scale)), abs=4e-6)


def test_a_zero_that_a_sparse_matrix_leaves_out_is_an_error_of_its_own():
    x = np.column_stack([np.repeat([-2.0, -1, 0, 1, 2, 3], 20), np.arange(120) % 2])
    front = make_column_transformer((preprocessing.OneHotEncoder(), [1]), remainder="passthrough", sparse_threshold=1)
    model = make_pipeline(front, xgboost.XGBClassifier(**SMALL)).fit(x, y := (x[:, 0] == 0) | (x[:, 0] == 3))
    found = codim.exact_radius(model, [[-2.0, 0], [0.5, 1]], [0, 0], fixed=[1])
    assert found.radius.tolist() == [2, 0.5] and not found.witness[:, 0].any() and model.predict(x).sum() == y.sum()


LINEAR = {
    "logistic": lambda: linear_model.LogisticRegression(),
    "scaled": lambda: make_pipeline(preprocessing.MinMaxScaler(), preprocessing.RobustScaler(), svm.LinearSVC()),
    "projected": lambda: make_pipeline(
        preprocessing.StandardScaler(), PCA(3, whiten=True), linear_model.RidgeClassifier()
    ),
    "selected": lambda: make_pipeline(SelectKBest(k=3), LinearDiscriminantAnalysis()),
    "searched": lambda: GridSearchCV(linear_model.SGDClassifier(random_state=0), {"alpha": [0.1, 1]}, cv=2),
}


def blobs(classes):
    rng = np.random.default_rng(1)
    y = np.arange(90) % classes
    x = (rng.normal(size=(90, 4)) + 2 * rng.normal(size=(classes, 4))[y]) * [1, 2, 0.5, 3] + [0, 5, -3, 1]
    return x, np.array(["cat", "ant", "bee"])[y]


def affine_scores(model):
    scores = model.decision_function(np.vstack([np.zeros(4), np.eye(4)])).reshape(5, -1)
    scores = scores if scores.shape[1] > 1 else np.hstack([0 * scores, scores])
    return (scores[1:] - scores[0]).T, scores[0]


@pytest.mark.parametrize(("classes", "dtype"), [(2, np.float32), (3, np.float64)])
@pytest.mark.parametrize("name", LINEAR)
def test_linear_models_get_the_closed_form(name, classes, dtype):
    x, y = blobs(classes)
    model = LINEAR[name]().fit(x, y)
    (w, b), x, y = affine_scores(model), x[:10].astype(dtype), y[:10]
    assert as_classifier(model).structure(x).kind == "linear"
    own = np.searchsorted(model.classes_, y)
    leads = (x @ w.T + b)[np.arange(10), own][:, None] - (x @ w.T + b)
    with np.errstate(invalid="ignore"):
        expected = np.nanmin(leads / np.linalg.norm((w[own][:, None] - w)[..., [0, 1, 3]], axis=2), axis=1).clip(0)
    found = codim.exact_radius(model, x, y, fixed=[2])
    assert found.radius == pytest.approx(expected, rel=1e-6) and (model.predict(found.witness) != y).all()
    assert np.linalg.norm(found.witness - x, axis=1) == pytest.approx(expected, rel=1e-4)
    assert (found.witness[:, 2] == x[:, 2]).all()


def test_a_linear_pipeline_with_categories_and_bounds_by_name_agrees_with_a_linear_program(people):
    x, y = people
    model = encoded(svm.SVC(kernel="linear")).fit(x, y)
    x = x[x["net pay"].between(1, 2)][:8]
    y, margins = model.predict(x), model.decision_function(x)
    w = np.array([model.decision_function(x.assign(**{name: x[name] + 1}))[0] - margins[0] for name in NUMBERS])
    found = codim.exact_radius(model, x, y, "inf", {"net pay": (1, 2.25)}, ["floor"])
    for margin, pay, radius in zip(margins, x["net pay"], found.radius, strict=True):
        rows = [[*np.sign(margin) * w, 0], [1, 0, -1], [-1, 0, -1], [0, 1, -1], [0, -1, -1]]
        best = linprog(
            [0, 0, 1], rows, [-abs(margin), 0, 0, 0, 0], bounds=[(None, None), (1 - pay, 2.25 - pay), (0, None)]
        )
        assert radius == pytest.approx(best.fun)
    assert found.witness.index.equals(x.index) and (model.predict(found.witness) != y).all()


def test_witnesses_outlast_the_rounding_of_a_table_of_float32():
    x, y = blobs(2)
    x = pd.DataFrame(x, columns=list("abcd"), dtype=np.float32)
    model = LINEAR["scaled"]().fit(x, y)
    found = codim.exact_radius(model, x, y)
    assert found.exact.all() and found.witness.dtypes.equals(x.dtypes) and (model.predict(found.witness) != y).all()


def test_a_linear_model_has_no_error_in_reach_when_all_features_are_fixed():
    x, y = blobs(3)
    model = LINEAR["logistic"]().fit(x, y)
    assert set(codim.exact_radius(model, x, model.predict(x), fixed=[0, 1, 2, 3]).status) == {"unreachable"}


class Contrary(linear_model.LogisticRegression):
    def predict(self, x):
        return 1 - super().predict(x)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Contrary(), "what a Contrary computes"),
        (svm.SVC(), "neither linear"),
        (FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.9), "neither linear"),
        (make_pipeline(preprocessing.MinMaxScaler(clip=True), svm.LinearSVC()), "MinMaxScaler is not known"),
        (make_pipeline(PCA(2), ensemble.RandomForestClassifier(2)), "mixtures"),
        (ensemble.GradientBoostingClassifier(n_estimators=2, init=linear_model.LogisticRegression()), "another model"),
        (xgboost.XGBClassifier(objective="binary:logitraw", **SMALL), "objective"),
        (xgboost.XGBClassifier(missing=0, **SMALL), "0 for missing"),
        (lightgbm.LGBMClassifier(zero_as_missing=True, verbose=-1, **SMALL), "0 for missing"),
        (lightgbm.LGBMClassifier(linear_tree=True, verbose=-1, **SMALL), "linear models"),
    ],
)
def test_what_cannot_be_read_exactly_is_opaque(model, reason):
    x, y = blobs(2)[0], np.arange(90) % 2
    with pytest.raises(TypeError, match="cannot prove"):
        codim.exact_radius(model.fit(x, y), x, model.predict(x))
    with pytest.raises(TypeError, match=reason):
        codim.exact_radius(model, x, model.predict(x))


def test_bad_input_is_named(people):
    x, y = people
    model = encoded(linear_model.LogisticRegression()).fit(x, np.array(["no", "yes"])[y])
    labels = model.predict(x)
    binned = encoded(svm.LinearSVC(), numbers=preprocessing.Binarizer()).fit(x, labels)
    with pytest.raises(TypeError, match=r"\['net pay'\], which must therefore be fixed"):
        codim.exact_radius(binned, x, labels, fixed=["age"])
    with pytest.raises(UserError, match=r"the model's classes, \['no', 'yes'\]"):
        codim.exact_radius(model, x, y, fixed=["floor"])
    with pytest.raises(UserError, match="no column named 'flor'"):
        codim.exact_radius(model, x, labels, fixed=["flor"])
    with pytest.raises(UserError, match="needs the columns 'age'"):
        codim.exact_radius(model, x.drop(columns="age"), labels)
    with pytest.raises(ValueError, match="row 0 of x holds NaN"):
        codim.exact_radius(model, x.assign(age=np.nan), labels, fixed="floor")
    assert codim.exact_radius(model, x[:0], labels[:0], fixed="floor").witness.shape == (0, 4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("norm", "classes"), [(2, 2), (np.inf, 3)])
def test_one_hidden_layer_behind_an_encoder_matches_a_grid(norm, classes, people):
    x, y = people
    y = np.array(["no", "yes", "old"])[np.where((x["age"] == 3) & (classes == 3), 2, y)]
    model = encoded(MLPClassifier(6, solver="lbfgs", max_iter=30, random_state=0)).fit(x, y)
    labels = model.predict(rows := x[:4])
    found = codim.exact_radius(model, rows, labels, norm)
    assert found.exact.all() and (model.predict(found.witness) != labels).all()
    for place, radius in enumerate(found.radius):
        steps = np.stack(np.meshgrid(*[np.linspace(-1.1, 1.1, 100) * radius] * 2), -1).reshape(-1, 2)
        changed = rows.iloc[[place] * len(steps)].copy()
        changed[NUMBERS] = changed[NUMBERS].to_numpy() + steps
        nearest = np.linalg.norm(steps[model.predict(changed) != labels[place]], norm, axis=1).min()
        assert radius <= nearest <= 1.04 * radius
