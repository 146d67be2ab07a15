"""No solver may prove a radius within which the model itself errs, and every attack's error must be one."""

import math
import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from torch import nn

import codim
from codim.certify.brackets import bracket
from codim.certify.radius import MATERIAL
from codim.datasets.dataset import Columns
from codim.geometry.threat import Threat
from codim.models.external.adapting import adapt_to_data

WIDTH = 3


class Through(nn.Module):
    def __init__(self, network, before=None, after=None):
        super().__init__()
        self.network, self.before, self.after = network, before or nn.Identity(), after or nn.Identity()

    def forward(self, x):
        return self.after(self.network(self.before(x)))


def centred(model, x):
    """`model`, with biases that put its kinks and its boundaries among the points `x`."""
    values = torch.tensor(x).to(model[0].weight.dtype)
    for layer in model:
        if isinstance(layer, nn.Linear):
            layer.bias.data -= layer(values).detach().median(0).values
        values = layer(values)
    return model


def normalised(x, _):
    norm = nn.BatchNorm1d(WIDTH, momentum=1.0)
    rows = norm(torch.tensor(x).float()).detach().numpy()
    return nn.Sequential(norm, *centred(codim.shallow_network(WIDTH, 6, 3), rows), nn.Softmax(1)).eval()


def fitted(*steps):
    return lambda x, y: make_pipeline(*steps).fit(x, y)


ZOO = {
    "linear": lambda x, _: centred(nn.Sequential(nn.Linear(WIDTH, 3)), x),
    "shallow": lambda x, _: centred(codim.shallow_network(WIDTH, 6, 3), x),
    "double": lambda x, _: centred(codim.shallow_network(WIDTH, 6, 3).double(), x),
    "bfloat16": lambda x, _: centred(codim.shallow_network(WIDTH, 6, 3).bfloat16(), x),
    "normalised": normalised,
    "deep": lambda x, _: centred(codim.dense_network(WIDTH, 2, 6, classes=3), x),
    "logistic": fitted(StandardScaler(), LogisticRegression()),
    "ridge": fitted(MinMaxScaler(), PCA(2), RidgeClassifier()),
    "perceptron": fitted(StandardScaler(), MLPClassifier((5,), solver="lbfgs", max_iter=15, random_state=0)),
    "kernel": fitted(StandardScaler(), SVC()),
    "forest": fitted(StandardScaler(), RandomForestClassifier(4, max_depth=3, random_state=0)),
    "boosting": fitted(GradientBoostingClassifier(n_estimators=3, random_state=0)),
    "xgboost": fitted(xgboost.XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1)),
    "lightgbm": fitted(lightgbm.LGBMClassifier(n_estimators=3, min_child_samples=3, verbose=-1, n_jobs=1)),
    "neighbours": codim.NearestNeighbor,
}


def own_labels(model, x):
    """Without codim in between."""
    if not isinstance(model, nn.Module):
        return model.predict(x)
    return model(torch.tensor(x).to(next(model.parameters()).dtype)).argmax(1).numpy()


def nearest_errors(model, x, y, found, norm, bounds=None):
    """The least distance (n,) to an error among points of the type of `x` that lie around the way to the witness."""
    rng, nearest = np.random.default_rng(0), np.full(len(x), np.inf)
    for row in np.flatnonzero((found.lower > 0) & np.isfinite(found.upper)):
        way = np.asarray(found.witness)[row].astype(float) - x[row]
        scatter = np.geomspace(1e-5, 3, 1500)[rng.permutation(1500), None] * np.abs(way).max()
        ways = way + scatter * rng.normal(size=(1500, len(way)))
        lengths = found.lower[row] * (1 - np.geomspace(1e-6, 1, 1500))
        points = x[row] + ways * (lengths / np.linalg.norm(ways, norm, axis=1))[:, None]
        points = (points if bounds is None else points.clip(*bounds)).astype(x.dtype)
        distances = np.linalg.norm(points.astype(float) - x[row], norm, axis=1)
        nearest[row] = distances[own_labels(model, points) != y[row]].min(initial=np.inf)
    return nearest


def check(name, seed, offset, scale, dtype, norm, boxed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    noise = rng.normal(size=(60, WIDTH))
    train = (scale * (offset * np.array([1, -3, 0]) + noise)).astype(dtype)
    with warnings.catch_warnings(action="ignore"):
        model = ZOO[name](train[4:], noise[4:].argmax(1))
    x, bounds = train[:4], (train.min(0), train.max(0)) if boxed else None
    y = own_labels(model, x)
    found = codim.radius_bracket(model, x, y, norm, bounds, effort=0.1)
    assert (nearest_errors(model, x, y, found, norm, bounds) >= found.lower * (1 - MATERIAL)).all()
    assert (found.upper[found.status == "ok"] <= found.lower[found.status == "ok"] * (1 + 1e-6)).all()

    attacked = [found.witness, codim.worst_case(model, x, y, None, norm, bounds=bounds, effort=0.1).witness]
    for witness in attacked:
        for row in np.flatnonzero(np.isfinite(witness).all(1)):
            assert own_labels(model, witness[[row]].astype(x.dtype if name != "neighbours" else float)) != y[row] or (
                own_labels(model, witness[[row]]) != y[row]
            )
    if isinstance(model, nn.Module) and (eps := float(np.median(found.lower[np.isfinite(found.lower)]))):
        with warnings.catch_warnings(action="ignore"):
            attacked += [attack(model, x, y, eps, norm, bounds=bounds) for attack in (codim.fgsm, codim.bim, codim.pgd)]
    for points in attacked[1:]:
        rows = np.flatnonzero(np.isfinite(points).all(1))
        distances = np.linalg.norm(points[rows].astype(float) - x[rows], norm, axis=1)
        fooled = own_labels(model, points[rows]) != y[rows] if len(rows) else []
        assert (distances[fooled] >= found.lower[rows][fooled] * (1 - MATERIAL)).all()


CASES = {
    "seed": st.integers(0, 999),
    "offset": st.sampled_from([0, 30, 1e3, 1e5]),
    "scale": st.sampled_from([1e-3, 1, 50]),
    "dtype": st.sampled_from([np.float32, np.float64]),
    "norm": st.sampled_from([2, math.inf]),
    "boxed": st.booleans(),
}


@pytest.mark.parametrize("name", ZOO)
@settings(max_examples=2, deadline=None, derandomize=True)
@given(**CASES | {"offset": st.sampled_from([1e3, 0, 1e5])})
def test_no_model_errs_inside_its_lower_end(name, **case):
    check(name, **case)


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(**CASES)
def test_no_model_errs_inside_its_lower_end_in_many_cases(name, **case):
    check(name, **case)


@pytest.mark.parametrize("norm", [2, math.inf])
def test_rounding_opens_a_radius_only_where_it_matters(norm):
    """The boundary is x₀ + x₁ = 2·offset. At 10⁶, float32's steps are 1/16 apart."""
    model, steps = nn.Linear(2, 1), np.array([[0.5, 0.25], [-1, -2], [3, 1]])
    model.weight.data[:] = 1
    true = np.abs(steps.sum(1)) / (math.sqrt(2) if norm == 2 else 2)
    for offset, status in ((1, "ok"), (1e6, "open")):
        model.bias.data[:] = -2 * offset
        found = codim.exact_radius(model, x := (offset + steps).astype(np.float32), [1, 0, 1], norm)
        assert set(found.status) == {status}
        if status == "ok":
            np.testing.assert_allclose(found.radius, true, rtol=1e-6)
        else:
            assert (found.lower <= true - 1 / 32).all() and (found.lower > true - 1).all()
            np.testing.assert_allclose(found.upper, np.linalg.norm(found.witness - x, norm, axis=1))
    assert set(codim.exact_radius(model.double(), x, [1, 0, 1], norm).status) == {"ok"}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: Through(model, before=lambda x: (x + 1e5) - 1e5),
        lambda model: Through(model, before=lambda x: 1e5 - (1e5 - x)),
        lambda model: Through(model, before=lambda x: x * 30001 + (-x) * 30000),
        lambda model: Through(model, after=lambda logits: (logits * 1e-5).softmax(1)),
    ],
    ids=["offset", "reversed", "factors", "softmax"],
)
def test_rounding_that_the_merged_weights_do_not_show_counts_too(wrap):
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(20, WIDTH)).astype(np.float32)
    model = wrap(plain := centred(nn.Sequential(nn.Linear(WIDTH, 3)), x))
    y = own_labels(model, x)
    found, ideal = codim.exact_radius(model, x, y), codim.exact_radius(plain, x, y)
    assert (nearest_errors(model, x, y, ideal, 2) < ideal.lower * (1 - MATERIAL)).any()
    assert (nearest_errors(model, x, y, found, 2) >= found.lower).all() and found.lower.max() > ideal.lower.max() / 3


def test_a_table_of_float32_columns_rounds_too():
    noise = np.random.default_rng(0).normal(size=(80, 2))
    frame = pd.DataFrame(noise + np.array([1e5, -3e5]), columns=["north", "east"])
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(frame, y := noise.sum(1) > 0)
    assert "open" not in codim.exact_radius(model, frame, y).status
    assert "ok" not in codim.exact_radius(model, frame.astype(np.float32), y).status


def test_logits_that_grow_together_tie_far_away():
    model = nn.Linear(1, 2)
    model.weight.data[:], model.bias.data = 1, torch.tensor([0.0, 1.0])
    assert own_labels(model, np.array([[1e8]])) == 0
    assert 1e3 < codim.exact_radius(model, [[0.0]], [1]).lower < 1e7
    assert codim.exact_radius(model, [[0.0]], [1], bounds=(-9, 9)).status == "unreachable"


@pytest.mark.parametrize(
    ("name", "dtype", "standardized"),
    [
        *((name, float, False) for name in ("forest", "lightgbm", "neighbours", "logistic", "double")),
        ("logistic", np.float32, True),
    ],
)
def test_a_studys_proof_is_about_the_users_rows_and_not_their_float32_copies(name, dtype, standardized):
    torch.manual_seed(0)
    noise = np.random.default_rng(0).normal(size=(130, WIDTH))
    rows = (np.array([40.75, -73.98, 0]) + 0.02 * noise).astype(dtype)
    model, x = ZOO[name](rows[30:], noise[30:].argmax(1)), rows[:30]
    columns = Columns(offset=rows.mean(0).tolist()) if standardized else Columns()
    ready, y = adapt_to_data(model, points := columns.measured(x), ["0", "1", "2"], columns), own_labels(model, x)
    found, _ = bracket(ready.classifier, points, y, Threat(2), "solver")
    own = codim.exact_radius(model, x, y)
    assert (found.lower <= np.minimum(own.upper, nearest_errors(model, x, y, own, 2)) * (1 + MATERIAL)).all()
    assert np.median(found.lower / own.upper) > 0.9
