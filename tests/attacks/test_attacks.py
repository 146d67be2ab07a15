"""The attacks against closed forms and cleverhans, and the fast path against autograd."""

import math

import numpy as np
import pytest
import torch
from cleverhans.torch.attacks.fast_gradient_method import fast_gradient_method
from cleverhans.torch.attacks.projected_gradient_descent import projected_gradient_descent
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import codim
from codim.attacks.gradient import ascend_cleverhans, perturb
from codim.datasets.dataset import Dataset
from codim.engines.ascent import Ascent, ascend, cube_noise
from codim.engines.choice import fast_engine
from codim.engines.row_space import ascend_row_space
from codim.geometry.threat import Threat
from codim.jobs.attacking import gradient_sweep
from codim.jobs.trial import Trial
from codim.models.classifier import Network
from codim.models.outputs import Logits

NORMS = pytest.mark.parametrize("norm", [2, math.inf])


def problem(inputs=12, hidden=20, classes=2, count=100, seed=0):
    torch.manual_seed(seed)
    x, y = torch.rand(count, inputs), torch.randint(max(2, classes), (count,))
    return codim.shallow_network(inputs, hidden, classes), x, y


def assert_close_but_for_flips(first, second, tolerance=2e-5):
    """Rounding can flip a ReLU or a sign on a rare point, and send it another way."""
    assert (first - second).detach().norm(dim=-1).flatten().quantile(0.95) < tolerance


@NORMS
@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize("attack", [codim.fgsm, codim.bim])
def test_a_linear_models_optimum(attack, general, norm):
    _, x, y = problem()
    model = nn.Linear(12, 2)
    toward = (model.weight[1 - y] - model.weight[y]).detach()
    best = toward / toward.norm(dim=1, keepdim=True) if norm == 2 else toward.sign()
    attacked = nn.Sequential(nn.Sequential(model)) if general else model
    torch.testing.assert_close(attack(attacked, x, y, 0.7, norm), x + 0.7 * best)


@NORMS
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("bounds", [None, (0.0, 1.0)])
def test_agreement_with_cleverhans(bounds, classes, norm):
    model, x, y = problem(classes=classes)
    box = bounds or (None, None)
    fgsm = fast_gradient_method(model, x, 0.3, norm, *box, y)
    assert_close_but_for_flips(codim.fgsm(model, x, y, 0.3, norm, bounds=bounds), fgsm)
    bim = projected_gradient_descent(model, x, 0.3, 0.05, 12, norm, *box, y, rand_init=False)
    for backend in ("codim", "cleverhans"):
        found = perturb(model, x, y, [0.3], norm, steps=12, step_size=0.05, bounds=bounds, backend=backend)
        assert_close_but_for_flips(found.points[0], bim)


@NORMS
@pytest.mark.parametrize("bounds", [None, (0.0, 1.0)])
def test_pgd_agrees_with_cleverhans_from_the_same_start(bounds, norm):
    model, x, y = problem()
    torch.manual_seed(1)
    theirs = projected_gradient_descent(model, x, 0.3, 0.05, 12, norm, *(bounds or (None, None)), y)
    torch.manual_seed(1)
    noise = torch.zeros_like(x).uniform_(-1, 1)
    for engine in (ascend, ascend_cleverhans):
        ours = engine(Logits(model), x, y, [0.3], Ascent(Threat(norm, bounds), 12, 0.05), noise)
        assert_close_but_for_flips(ours.points[0], theirs)


@pytest.mark.parametrize("rule", ["cleverhans", "sign"])
def test_training_rules_agree_with_cleverhans(rule):
    model, x, y = problem()
    with torch.no_grad():
        model[2].bias[0] += 8 if rule == "cleverhans" else 0
        model[2].weight *= 0.1
    arguments = x, 0 * y, [1.0], Ascent(Threat(2), 10, 0.05, rule=rule), None
    ours, theirs = (engine(Logits(model), *arguments).points[0] for engine in (ascend, ascend_cleverhans))
    assert_close_but_for_flips(ours, theirs, 2e-4)
    if rule == "cleverhans":  # the floor is at work: a sound attack would go 0.5
        assert 0.01 < (ours - x).norm(dim=1).median() < 0.25


@given(
    inputs=st.sampled_from([1, 3, 40, 150]),
    hidden=st.sampled_from([1, 7, 64, 300]),
    classes=st.sampled_from([1, 2, 4]),
    rule=st.sampled_from(["pgd", "cleverhans"]),
    random_start=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_fast_path_is_the_autograd_attack(inputs, hidden, classes, rule, random_start, seed):
    model, x, y = problem(inputs, hidden, classes, 40, seed)
    model, x = model.double(), x.double()
    x[:, 2 + inputs // 8 :] *= seed % 2  # zero columns, as at high codimension
    with torch.no_grad():
        model[0].bias[::3] -= 5 * (seed % 3)  # dead units
        model[2].bias[0] += 12  # confident enough for cleverhans's floor
    noise = cube_noise(np.random.default_rng(seed), x) if random_start else None
    arguments = x, y, [0.6] if random_start else [0.0, 0.02, 0.33, 0.6], Ascent(Threat(2), 15, 0.05, rule=rule), noise
    fast, general = ascend_row_space(Network(model).structure(x).shallow, *arguments), ascend(Logits(model), *arguments)
    torch.testing.assert_close(fast.points, general.points, atol=1e-6, rtol=0)
    if rule == "pgd":
        assert torch.equal(fast.stalled, general.stalled)


@NORMS
def test_budgets_that_share_steps_give_what_each_gives_alone(norm):
    model, x, y = problem()
    general, budgets = nn.Sequential(model), [0.0, 0.1, 0.12, 0.4, 0.5]
    together = perturb(general, x, y, budgets, norm, steps=10, step_size=0.05).points
    alone = torch.stack([codim.bim(general, x, y, eps, norm, steps=10, step_size=0.05) for eps in budgets])
    assert_close_but_for_flips(together, alone)


def row_space_engine(model, x, ascent):
    return getattr(fast_engine(Network(model), x, ascent), "func", None) is ascend_row_space


def test_only_a_plain_shallow_network_takes_the_fast_path():
    model, x, _ = problem()
    ascent = Ascent(Threat(2), 30, 0.05)
    assert row_space_engine(model, x, ascent)
    assert row_space_engine(nn.Sequential(nn.Flatten(), *model), x.view(-1, 3, 4), ascent)
    assert not row_space_engine(nn.Sequential(model[0], nn.LeakyReLU(), model[2]), x, ascent)
    assert not row_space_engine(model, x, Ascent(Threat(2, (0, 1)), 30, 0.05))
    model[1].register_forward_hook(lambda _, __, output: -output)
    assert not row_space_engine(model, x, ascent)


def test_the_random_start_is_seeded_and_uniform():
    model, x, y = problem()
    first, again, other = (codim.pgd(model, x, y, 0.3, steps=2, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    noise = cube_noise(np.random.default_rng(0), torch.empty(333, 301))
    np.testing.assert_allclose(np.histogram(noise, 10, (-1, 1))[0] / noise.numel(), 0.1, atol=0.004)


@NORMS
def test_the_projection_attack_against_brute_force(norm):
    rng, asked = np.random.default_rng(0), []
    x, candidates = rng.uniform(-1, 1, (30, 3)), rng.uniform(-1, 1, (50, 3))
    y = (x[:, 0] > 0.1).astype(int)

    def labels(points):
        asked.append(len(points))
        return (points[:, 0] > 0).astype(int)

    found = codim.projection_attack(labels, x, y, candidates, 0.4, norm)
    assert found.queries.sum() == sum(asked)
    offsets = np.concatenate([0 * x[:, None], candidates - x[:, None]], 1)
    lengths = np.linalg.norm(offsets, axis=2, keepdims=True)
    projected = offsets * 0.4 / lengths.clip(0.4) if norm == 2 else offsets.clip(-0.4, 0.4)
    expected = (((x[:, None] + projected)[..., 0] > 0) != y[:, None]).any(1)
    assert 0 < expected.sum() < len(x)
    np.testing.assert_array_equal(found.fooled, expected)
    np.testing.assert_array_equal(labels(found.points) != y, expected)
    assert (found.queries[~expected] == 51).all()
    assert np.linalg.norm(found.points - x, norm, axis=1).max() < 0.4 + 1e-9
    nearest = codim.NearestNeighbor([[-1, 0, 0], [1, 0, 0]], [0, 1])
    np.testing.assert_array_equal(codim.projection_attack(nearest, x, y, candidates, 0.4, norm).fooled, expected)


@NORMS
def test_the_neighbour_attack_crosses_the_bisector(norm):
    nearest = codim.NearestNeighbor([[0, 5], [2, 5]], [0, 1])
    x, y = np.array([[0.2, 5], [1.9, 5]]), [0, 1]
    for eps, labels in ((0.7, [0, 1]), (0.85, [1, 1]), (1.0, [1, 0])):
        found = codim.neighbor_attack(nearest, x, y, eps, norm, k=2)
        np.testing.assert_allclose(found, [[0.2 + eps, 5], [1.9 - eps, 5]])
        assert nearest.predict(found).tolist() == labels


@NORMS
@pytest.mark.parametrize("bounds", [None, (0.0, 1.0)])
def test_an_fgsm_sweep_is_fgsm_at_each_budget(bounds, norm):
    model, x, y = problem()
    trial = Trial(Dataset(x.numpy(), y.numpy(), x.numpy(), y.numpy(), bounds), model)
    swept = gradient_sweep(trial, attack="fgsm", norm=norm, budgets=[0.1, 1.0])["points"]
    np.testing.assert_allclose(swept, [codim.fgsm(model, x, y, e, norm, bounds=bounds) for e in (0.1, 1)], atol=1e-6)
