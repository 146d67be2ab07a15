import lightgbm
import numpy as np
import pytest
import xgboost
from cells import by_enumeration
from sklearn import ensemble, tree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import codim
from codim.runtime import flushed_denormals

# On whole numbers, every library but the extra trees puts its thresholds at a whole number or a half.
HALVES = [np.arange(-2, 2.5, 0.5)] * 3
SMALL = {"n_estimators": 6, "max_depth": 3, "random_state": 0}
LIGHT = {"verbose": -1, "min_child_samples": 3, "min_data_in_bin": 1, "n_jobs": 1, "learning_rate": 0.5, **SMALL}
MODELS = {
    "tree": lambda: tree.DecisionTreeClassifier(max_depth=5, random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(6, random_state=0),
    "shallow forest": lambda: ensemble.RandomForestClassifier(**SMALL),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(4, max_depth=3, random_state=0),
    "bagging": lambda: ensemble.BaggingClassifier(n_estimators=4, max_features=2, random_state=0),
    "AdaBoost": lambda: ensemble.AdaBoostClassifier(
        tree.DecisionTreeClassifier(max_depth=2), n_estimators=5, random_state=0
    ),
    "boosting": lambda: ensemble.GradientBoostingClassifier(learning_rate=0.5, **SMALL),
    "histograms": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=3, learning_rate=0.5),
    "XGBoost": lambda: xgboost.XGBClassifier(n_jobs=1, **SMALL),
    "XGBoost's dart": lambda: xgboost.XGBClassifier(n_jobs=1, booster="dart", rate_drop=0.5, **SMALL),
    "XGBoost with dropout": lambda: xgboost.XGBClassifier(n_jobs=1, rate_drop=0.5, normalize_type="forest", **SMALL),
    "XGBoost's forest": lambda: xgboost.XGBClassifier(n_jobs=1, num_parallel_tree=3, subsample=0.7, **SMALL),
    "scaled XGBoost": lambda: make_pipeline(StandardScaler(), xgboost.XGBClassifier(n_jobs=1, **SMALL)),
    "LightGBM": lambda: lightgbm.LGBMClassifier(**LIGHT),
    "LightGBM's forest": lambda: lightgbm.LGBMClassifier(boosting_type="rf", subsample=0.7, subsample_freq=1, **LIGHT),
}


def lattice(classes, seed=0, count=150):
    rng = np.random.default_rng(seed)
    x = rng.integers(-2, 3, (count, 3)).astype(float)
    return x, (x @ rng.normal(size=(3, classes)) + rng.normal(size=(count, classes))).argmax(1)


def check(model, x, y, norm, edges=HALVES, bounds=None, fixed=None, predict=None):
    predict = predict or model.predict
    found = codim.exact_radius(model, x, y, norm, bounds, fixed)
    low, high = bounds or (-np.inf, np.inf)
    mask = np.isin(range(3), fixed or [])
    low, high = np.where(mask, x, low), np.where(mask, x, high)
    assert found.radius == pytest.approx(by_enumeration(predict, edges, x, y, norm, low, high), abs=4e-6)
    fooled = np.isfinite(found.upper)
    witness = found.witness[fooled]
    assert not fooled.any() or (predict(witness) != y[fooled]).all()
    assert np.linalg.norm(witness - x[fooled], norm, axis=1) == pytest.approx(found.upper[fooled])
    assert ((low[fooled] <= witness) & (witness <= high[fooled])).all()
    return found


@pytest.mark.filterwarnings("ignore:.*booster=dart")
@pytest.mark.parametrize(("classes", "norm"), [(2, 2), (3, np.inf)])
@pytest.mark.parametrize("name", MODELS)
def test_radii_are_those_of_an_enumeration_of_the_cells(name, classes, norm):
    x, y = lattice(classes)
    model, edges = MODELS[name]().fit(x, y), HALVES
    if name == "extra trees":
        edges = [np.concatenate([t.tree_.threshold[t.tree_.feature == f] for t in model.estimators_]) for f in range(3)]
    assert "ok" in check(model, x[:4], y[:4], norm, edges).status


@pytest.mark.parametrize("seed", range(4))
def test_bounds_and_fixed_features_hold_and_votes_tie_as_in_the_forest(seed):
    x, y = lattice(2 + seed % 2, seed)
    model = ensemble.RandomForestClassifier(4, min_samples_leaf=1 + seed // 2, random_state=seed).fit(x, y)
    rows = (x[:, 0] >= 0) & (x[:, 2] <= 1)
    for norm in (2, np.inf):
        check(model, x[rows][:12], y[rows][:12], norm, bounds=([0, -2, -2], [2, 2, 1.25]), fixed=[1])


def test_a_point_is_unreachable_when_all_that_matters_is_fixed():
    x, _ = lattice(2)
    model = ensemble.RandomForestClassifier(3, max_features=None).fit(x, y := x[:, 0] > 0)
    found = codim.exact_radius(model, x[:5], y[:5], fixed=[0])
    assert set(found.status) == {"unreachable"} and np.isnan(found.witness).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_point_on_a_threshold_is_one_float_from_the_other_side_even_at_zero(dtype):
    x = np.repeat([[-1], [0], [0.1], [3]], 10, axis=0).astype(dtype)
    model = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(x, y := np.repeat([0, 1, 0, 0], 10))
    with flushed_denormals():
        found = codim.exact_radius(model, x[::10], y[::10])
    assert found.witness.dtype == dtype and (model.predict(found.witness) != y[::10]).all()
    assert found.radius == pytest.approx([1, 0, 0, 2.9], abs=1e-7) and (found.radius > 0).all()


def test_early_stopping_counts_the_rounds_that_each_model_predicts_with():
    (x, y), (held_out, labels) = lattice(3), lattice(3, count=60)
    stopping = {"n_estimators": 30, "early_stopping_rounds": 5, "learning_rate": 1, "n_jobs": 1}
    wrapper = xgboost.XGBClassifier(**stopping).fit(x, y, eval_set=[(held_out, labels)], verbose=False)
    booster = wrapper.get_booster()
    assert wrapper.best_iteration + 1 < booster.num_boosted_rounds()
    check(wrapper, x[:3], y[:3], 2)
    check(booster, x[:3], y[:3], 2, predict=lambda points: booster.predict(xgboost.DMatrix(points)).argmax(1))
    options = {"objective": "multiclass", "num_class": 3, "verbose": -1, "early_stopping_round": 5, "learning_rate": 1}
    sets = {"train_set": lightgbm.Dataset(x, y), "valid_sets": [lightgbm.Dataset(held_out, labels)]}
    light = lightgbm.train(options | {"num_threads": 1}, **sets, keep_training_booster=True)
    assert light.best_iteration < light.current_iteration()
    check(light, x[:3], y[:3], 2, predict=lambda points: light.predict(points).argmax(1))
    with pytest.raises(ValueError, match="label 3, and the model's classes are 0 to 2"):
        codim.exact_radius(light, x, y + 1)


@pytest.mark.parametrize("norm", [2, "inf"])
def test_too_little_effort_gives_a_bracket_around_the_radius(norm):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8))
    model = ensemble.RandomForestClassifier(20, random_state=0).fit(x, y := x.sum(1) > 0)
    exact, rough = (codim.exact_radius(model, x[:10], y[:10], norm, effort=effort) for effort in (10, 1e-4))
    assert exact.exact.all() and "open" in rough.status
    assert (rough.lower <= exact.upper).all() and (exact.lower <= rough.upper).all() and (rough.lower > 0).all()
