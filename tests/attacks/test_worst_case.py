"""`worst_case` on any classifier, against closed forms and brute force, and the limits that every attack keeps."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, scale
from sklearn.svm import SVC
from torch import nn

import codim
from codim.attacks import gradient_free, queries
from codim.attacks import gradient_free as gradient_free_moves
from codim.attacks import queries as stages
from codim.attacks import worst_case as suite
from codim.certify import brackets
from codim.certify.radius import Radius
from codim.errors import UserError

NORMS = pytest.mark.parametrize("norm", [2, math.inf])


class Recorded:
    """A linear model, which keeps what it is asked."""

    def __init__(self, weight, bias, scores=False):
        self.weight, self.bias, self.asked = weight, bias, []
        if scores:
            self.decision_function = self.logits

    def logits(self, x):
        self.asked.append(np.array(x))
        return x.reshape(len(x), -1) @ self.weight.T + self.bias

    def predict(self, x):
        return self.logits(x).argmax(1)

    def layer(self):
        layer = nn.Linear(*self.weight.shape[::-1]).double()
        layer.weight.data, layer.bias.data = torch.tensor(self.weight), torch.tensor(self.bias)
        return layer


def linear(seed=0, rows=10, features=8, classes=3, scores=False):
    rng = np.random.default_rng(seed)
    weight, x = rng.normal(size=(classes, features)), rng.random((rows, features))
    model = Recorded(weight, -weight.sum(1) / 2, scores)
    return model, x, model.predict(x)


class Through(nn.Module):
    def __init__(self, layer, before):
        super().__init__()
        self.layer, self.before = layer, before

    def forward(self, x):
        return self.layer(self.before(x))


@NORMS
def test_labels_alone_give_a_logistic_regressions_closed_form(norm):
    x, y = load_breast_cancer(return_X_y=True)
    model, x, y = LogisticRegression().fit(scale(x), y), scale(x)[::19], y[::19]
    right = model.predict(x) == y
    radius = right * np.abs(model.decision_function(x)) / np.linalg.norm(model.coef_[0], 2 if norm == 2 else 1)
    found = codim.worst_case(lambda rows: model.predict(rows), x, y, norm=norm)
    assert (found.distance >= radius).all() and (found.distance <= 1.02 * radius).all()
    assert all(model.predict(row[None]) != label for row, label in zip(found.witness, y, strict=True))
    np.testing.assert_allclose(np.linalg.norm(found.witness - x, norm, axis=1), found.distance)


@NORMS
@pytest.mark.parametrize("scores", [False, True])
def test_wrapped_trees_are_near_their_nearest_cell(norm, scores):
    rng = np.random.default_rng(0)
    x = rng.integers(5, size=(300, 5)) + 0.0  # every split lies halfway between whole numbers
    trees = GradientBoostingClassifier(n_estimators=25, random_state=0).fit(x, np.sin(x @ rng.random(5)) > 0)
    model = SimpleNamespace(predict=trees.predict)
    if scores:
        model.decision_function = trees.decision_function
    x, cells = 4 * rng.random((20, 5)), np.array([*itertools.product(range(5), repeat=5)])
    apart, y = np.linalg.norm((np.abs(x[:, None] - cells) - 0.5).clip(0), norm, axis=2), trees.predict(x)
    radius = np.where(trees.predict(cells) != y[:, None], apart, np.inf).min(1)
    looseness = codim.worst_case(model, x, y, norm=norm).distance / radius
    assert looseness.min() > 0.999 and np.median(looseness) < 1.01 and looseness.mean() < 1.05


@settings(max_examples=6, phases=[Phase.generate])
@given(st.integers(0, 999), st.sampled_from([2, math.inf]), st.booleans())
def test_no_query_leaves_the_limits_and_the_limited_radius_is_found(seed, norm, scores):
    model, x, y = linear(seed, 6, classes=2, scores=scores)
    x[:, :2], rng = np.eye(2)[np.arange(6) % 2], np.random.default_rng(seed)
    y, low, high = model.predict(x), -0.3 * rng.random(8), 1 + 0.3 * rng.random(8)
    limits, model.asked = {"bounds": (low, high), "fixed": [0, 1]}, []
    found = codim.worst_case(model, x, y, norm=norm, effort=0.4, **limits)
    asked = np.concatenate(model.asked)
    assert ((asked >= low) & (asked <= high)).all() and {*map(tuple, asked[:, :2])} == {(0, 1), (1, 0)}
    fooled, radius = np.isfinite(found.distance), codim.exact_radius(model.layer(), x, y, norm, **limits).lower
    assert (found.witness[fooled, :2] == x[fooled, :2]).all() and np.isnan(found.witness[~fooled]).all()
    np.testing.assert_allclose(found.distance, radius, rtol=0.03)


def test_scores_lead_to_a_corner_that_labels_cannot_find():
    x, weight = np.full((2, 40), 0.5), np.stack([np.zeros(40), np.ones(40)])
    blind, seeing = (
        codim.worst_case(Recorded(weight, np.array([0, -36]), scores), x, [0, 0], norm="inf", bounds=(0, 1)).distance
        for scores in (False, True)
    )
    assert np.isinf(blind).all() and seeing == pytest.approx([0.4, 0.4], rel=0.01)


def test_scores_that_disagree_with_the_labels_make_no_witness():
    model, x, y = linear(classes=2)
    model.decision_function = lambda rows: model.logits(rows)[:, :: 1 if rows.min() >= 0 else -1]
    found = codim.worst_case(model, x, y)
    assert (model.predict(found.witness) != y).all()


def test_a_pipeline_gets_rows_that_could_exist():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=80), "kind": rng.choice(["u", "v", "w"], 80), "b": rng.normal(size=80)})
    y = np.where(table["a"] + table["b"] + (table["kind"] == "u") > 0, "yes", "no")
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")  # refuses any other value
    model, x = make_pipeline(encoder, SVC()).fit(table, y), table[table["kind"] != "w"][:4].iloc[:, ::-1]
    labels = model.predict(x[table.columns])
    found = codim.radius_bracket(model, x, labels, fixed=["b"], others=table, effort=0.1)
    assert found.witness[["b", "kind"]].equals(x[["b", "kind"]])
    assert (model.predict(found.witness[table.columns]) != labels).all() and (found.lower == 0).all()
    np.testing.assert_allclose(found.upper, (found.witness["a"] - x["a"]).abs())
    with pytest.raises(UserError, match="classes"):
        codim.worst_case(model, x, [0, 1, 0, 1])
    with pytest.raises(UserError, match="'yes'"):
        codim.worst_case(lambda rows: np.full(len(rows), "yes"), np.zeros((1, 2)), [0])


@pytest.mark.parametrize(
    "before", [torch.Tensor.detach, lambda x: torch.from_numpy(x.detach().numpy()), lambda x: (x * 1e4).round() / 1e4]
)
def test_a_network_with_no_gradient_is_attacked_without(before):
    model, x, y = linear(rows=5)
    found = codim.worst_case(Through(model.layer(), before), x, y, [1e-3], effort=0.3)
    assert found.stalled.all() and np.isinf(found.gradient_distance).all()
    np.testing.assert_allclose(found.distance, codim.exact_radius(model.layer(), x, y).radius, rtol=0.02)


def test_a_gradient_that_misleads_is_overcome():
    model, x, y = linear(rows=6, features=12, classes=2)
    half = Through(model.layer(), lambda x: torch.cat([x[:, :2], x[:, 2:].detach()], 1))
    found = codim.worst_case(half, x, y, effort=0.3)
    np.testing.assert_allclose(found.distance, codim.exact_radius(model.layer(), x, y).radius, rtol=0.02)
    assert not found.stalled.any() and (found.gradient_distance > 1.2 * found.distance).all()


@NORMS
@pytest.mark.parametrize("budgets", [None, [1e-4]])
def test_rows_beyond_the_budgets_are_minimised_too(norm, budgets):
    torch.manual_seed(0)
    model, x = codim.shallow_network(10, 12, 2), torch.rand(30, 10)
    model[2].bias.data -= model(x).median(0).values.detach()
    y = codim.predict(model, x)
    found, exact = codim.worst_case(model, x, y, budgets, norm), codim.exact_radius(model, x, y, norm)
    far = exact.lower > 1e-3
    looseness = found.distance[far] / exact.lower[far]
    assert looseness.min() > 0.999 and np.median(looseness) < 1.01 and looseness.mean() < 1.05


@NORMS
def test_the_nearest_of_many_classes_is_found_though_its_score_is_low(norm):
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(60, 20)) * rng.lognormal(size=(60, 1))
    model, x = Recorded(weight, -np.linalg.norm(weight, axis=1) * 4), rng.normal(size=(40, 20))
    y, logits = model.predict(x), model.logits(x)
    leads = logits.max(1, keepdims=True) - logits
    slopes = np.linalg.norm(weight[y, None] - weight, 2 if norm == 2 else 1, axis=2)
    radii = np.where(leads > 0, leads / slopes.clip(1e-300), np.inf)
    assert ((leads < leads[range(40), radii.argmin(1), None]).sum(1) > 10).sum() >= 5
    np.testing.assert_allclose(codim.worst_case(model.layer(), x, y, norm=norm).distance, radii.min(1), rtol=0.003)


def survives_targeted_pgd(model, x, y, eps):
    survives = model(x).argmax(1) == y
    for target in range(model(x).shape[1]):
        point = (x + torch.empty_like(x).uniform_(-eps, eps)).clamp(0, 1)
        for step in range(20):
            logits = model(point.requires_grad_())
            survives &= logits.argmax(1) == y
            (gradient,) = torch.autograd.grad((logits[:, target] - logits[range(len(y)), y]).sum(), point)
            point = (point.detach() + gradient.sign() * eps * (20 - step) / 40).clamp(x - eps, x + eps).clamp(0, 1)
    return survives.numpy()


def test_pgd_toward_each_class_is_no_stronger():
    torch.manual_seed(0)
    x, y = load_digits(return_X_y=True)
    x, y = torch.tensor(x / 16).float(), torch.tensor(y)
    model = nn.Sequential(nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[300:]), y[300:]).backward()
        optimizer.step()
    x, y, budgets = x[:300], y[:300], [0.04, 0.06, 0.08]
    theirs = np.array([survives_targeted_pgd(model, x, y, eps).mean() for eps in budgets])
    assert theirs[0] > 0.5 > theirs[-1] > 0.05
    for given_budgets in (None, budgets):
        distance = codim.worst_case(model, x, y, given_budgets, "inf", bounds=(0, 1)).distance
        assert ((distance > np.array(budgets)[:, None]).mean(1) <= theirs + 0.005).all()


@pytest.mark.parametrize(("norm", "scores", "bounds"), [(2, True, None), (math.inf, False, (-4, 4))])
def test_errors_that_depend_on_fixed_features_are_as_near_as_a_grids(norm, scores, bounds):
    rng = np.random.default_rng(3)
    kinds = rng.integers(4, size=150)
    x = np.column_stack([rng.normal(size=(150, 2)), np.eye(4)[kinds]])
    svm = SVC(gamma=0.4).fit(x, x[:, 0] - x[:, 1] + np.array([-2.5, 2.5, -1, 1])[kinds] > 0)
    model, x, y = svm if scores else lambda rows: svm.predict(rows), x[:12], svm.predict(x[:12])
    grid = np.array([*itertools.product(*[np.linspace(-4, 4, 41)] * 2)])
    nearest = []
    for row, label in zip(x, y, strict=True):
        errors = grid[svm.predict(np.column_stack([grid, np.tile(row[2:], (len(grid), 1))])) != label]
        nearest.append(np.linalg.norm(errors - row[:2], norm, axis=1).min())
    found = codim.worst_case(model, x, y, norm=norm, bounds=bounds, fixed=[2, 3, 4, 5])
    assert (found.distance <= 1.01 * np.array(nearest)).all() and (found.distance > np.array(nearest) - 0.3).all()


@pytest.mark.parametrize("features", [2, 3])
def test_islands_of_errors_are_found_though_no_row_is_on_one(features):
    rng = np.random.default_rng(0)
    centres, x = rng.uniform(-2, 2, (3, features)), rng.uniform(-2, 2, (20, features))
    radius = cdist(x, centres).min(1) - 0.5
    x, radius = x[radius > 0], radius[radius > 0]
    found = codim.worst_case(lambda rows: (cdist(rows, centres).min(1) < 0.5).astype(int), x, np.zeros(len(x), int))
    np.testing.assert_allclose(found.distance, radius, rtol=0.01)


def test_a_large_column_neither_shrinks_the_ball_nor_changes():
    model, x, y = linear(rows=30, classes=4)
    model.weight[:, 0], x[:, 0] = 0, 20240115  # which float32 cannot hold
    layer, y = model.layer().float(), model.predict(x)
    radius = codim.exact_radius(model.layer(), x, y).radius
    found = codim.worst_case(layer, x, y, budgets := np.quantile(radius, [0.25, 0.5, 0.75]) * 1.002)
    assert ((found.distance <= budgets[:, None]) == (radius <= budgets[:, None])).all()
    assert (found.witness[:, 0] == 20240115).all()


def test_calls_are_limited_however_many_the_rows(monkeypatch):
    for module in (queries, gradient_free, gradient_free_moves):
        monkeypatch.setattr(module, "MOST_VALUES", 2000)
    model, x, y = linear(rows=40, features=4, classes=2)
    found = codim.worst_case(model, x.reshape(40, 1, 2, 2), y, effort=0.25)
    assert max(points.size for points in model.asked) <= 2004
    np.testing.assert_allclose(found.distance, codim.exact_radius(model.layer(), x, y).radius, rtol=0.02)


def test_calls_are_limited_however_many_the_classes(monkeypatch):
    monkeypatch.setattr(suite, "_MOST_LOGITS", 20_000)
    monkeypatch.setattr(queries, "MOST_POINTS", 100)
    model, x, y = linear(rows=4, features=3, classes=200, scores=True)
    layer, sizes = model.layer(), []
    layer.register_forward_hook(lambda _, points, logits: sizes.append(len(logits)))
    for attacked_model in (layer, model):
        codim.worst_case(attacked_model, x, y, effort=0.25)
    assert max(sizes) == 101 and max(map(len, model.asked)) == 100


@pytest.mark.parametrize("gradients", [True, False])
def test_progress_moves_in_small_steps_to_its_end(monkeypatch, gradients):
    shares = []
    monkeypatch.setattr(
        stages, "Progress", lambda _, total: SimpleNamespace(advance=lambda n: shares.append(n / total))
    )
    model, x, y = linear(rows=2)
    codim.worst_case(model.layer() if gradients else model, x, y)
    assert len(shares) > 100 and min(shares) > 0 and max(shares) < 0.3 and sum(shares) == pytest.approx(1)


def test_a_network_gets_one_batch_at_a_time_and_no_graph_of_the_others():
    model, x, seen = nn.Sequential(nn.Flatten(), nn.Linear(2**12, 2)), torch.rand(200, 1, 64, 64), []
    model.register_forward_hook(lambda _, points, logits: seen.append((len(logits), logits.requires_grad)))
    codim.worst_case(model, x[:3], codim.predict(model, x[:3]), [1e-3], "inf", others=x, effort=0.01)
    assert max(rows for rows, _ in seen) <= 32 and max(rows for rows, has_graph in seen if has_graph) <= 8


def test_edge_cases_and_the_seed():
    model, x, y = linear(rows=3)
    assert codim.worst_case(model, x[:0], y[:0]).witness.shape == (0, 8)
    pinned = codim.worst_case(model, x, [y[0], (y[1] + 1) % 3, y[2]], fixed=range(8))
    assert pinned.distance.tolist() == [np.inf, 0, np.inf]
    assert np.isinf(codim.worst_case(lambda rows: np.zeros(len(rows), int), x, [0, 0, 0]).distance).all()
    first, second = (codim.worst_case(model, x[:1], y[:1], effort=0.2).witness for _ in range(2))
    assert (first == second).all()
    for wrong in ({"budgets": []}, {"budgets": [-1]}, {"effort": 0}, {"others": x[:, :3]}, {"others": x * np.nan}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            codim.worst_case(model, x, y, **wrong)


def test_only_open_rows_are_attacked(monkeypatch):
    model, x, y = linear(rows=3)
    ends = np.array([[0, 9, 0], [np.inf, 9, np.inf]])
    found = Radius(*ends, np.full(x.shape, np.nan), np.array(["open", "ambiguous", "failed"]))
    radius = codim.exact_radius(model.layer(), x, y).radius
    monkeypatch.setattr(brackets, "_solve_exactly", lambda *_: found)
    found = codim.radius_bracket(model, x, y)
    assert found.upper == pytest.approx([radius[0], 9, radius[2]], rel=0.01)
    assert found.status.tolist() == ["open", "ambiguous", "open"]


@pytest.mark.parametrize("name", ["projection", "neighbor", "manifold"])
def test_the_papers_attacks_keep_the_limits(name):
    model, x, y = linear(rows=40, classes=2)
    limits = {"bounds": (x.min(0), x.max(0)), "fixed": [0, 3]}
    names = np.array(["no", "yes"])[y]
    nearest = codim.NearestNeighbor(x, names)
    if name == "manifold":
        points, fooled = (part.numpy() for part in codim.manifold_attack(model.layer(), x, y, steps=40, **limits))
        np.testing.assert_allclose(np.linalg.norm(points, axis=1), np.linalg.norm(x, axis=1), rtol=1e-4)
        assert (model.predict(points) != y)[fooled].all()
    elif name == "projection":
        points, fooled, _ = codim.projection_attack(nearest, x, names, x, 0.7, 2, **limits)
        assert (nearest.predict(points) != names)[fooled].all()
    else:
        points = codim.neighbor_attack(nearest, x, names, 0.7, 2, k=10, **limits)
        fooled = nearest.predict(points) != names
    assert fooled.mean() > 0.3 and (points[:, [0, 3]] == x[:, [0, 3]]).all()
    assert ((points >= x.min(0)) & (points <= x.max(0))).all()


@NORMS
def test_gradients_find_an_error_though_no_point_has_another_class(norm):
    class Saturating(nn.Module):
        """The lead falls ever more slowly, so a linear guess falls short. The error is at x₀ = 30."""

        def forward(self, x):
            return torch.cat([(-x[:, :1] / 2).exp(), math.exp(-15) + 0 * x[:, :1]], 1) * 5

    found = codim.worst_case(Saturating(), np.zeros((2, 3)), [0, 0], norm=norm, bounds=(0, 40), effort=0.5)
    np.testing.assert_allclose(found.gradient_distance, 30, rtol=0.01)


def test_a_function_with_no_sure_label_is_refused():
    rng, x = np.random.default_rng(0), np.random.default_rng(1).random((20, 2))
    with pytest.raises(UserError, match="call to call"):
        codim.worst_case(lambda rows: rng.integers(2, size=len(rows)), x, np.zeros(20, int))
    with pytest.raises(ValueError, match="NaN scores"):
        codim.predict(lambda rows: np.where(rows > 0.5, rows, np.nan), x)
    with pytest.raises(UserError, match="label 2, and the model's classes are 0 to 1"):
        codim.worst_case(lambda rows: rows, x, x.argmax(1) + 1)
