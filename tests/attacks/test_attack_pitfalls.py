"""Faults that attack libraries are known for, each on an input whose right result is plain."""

import copy
import math
import warnings

import numpy as np
import psutil
import pytest
import torch
from torch import nn

import codim
from codim.attacks.gradient import perturb
from codim.datasets.dataset import Dataset
from codim.engines.ascent import Ball
from codim.geometry.threat import Threat
from codim.jobs.attacking import gradient_sweep
from codim.jobs.evaluation import accuracy_under_attack
from codim.jobs.trial import Trial, nearest_neighbor

NORMS = pytest.mark.parametrize("norm", [2, "inf"])
ATTACKS = pytest.mark.parametrize("attack", [codim.fgsm, codim.bim, codim.pgd])
ORIGIN, ZERO = torch.zeros(1, 2), torch.zeros(1, dtype=torch.long)


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def with_zero(z):
    return torch.stack([torch.zeros_like(z), z], 1)


def line(k):
    return Formula(lambda x: with_zero(k * (x[:, 1] - 1)))


def shallow_line(k):
    """The same logits from a network that takes the fast path."""
    model = codim.shallow_network(2, 1)
    values = [[[0.0, 1.0]], [10.0], [[0.0], [k]], [0.0, -11.0 * k]]
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, values), strict=True)))
    return model


LINES = pytest.mark.parametrize("make", [line, shallow_line])


def size(offset, norm):
    return torch.linalg.vector_norm(offset, float(norm), dim=1)


@NORMS
@LINES
@pytest.mark.parametrize("count", [1, 1000])
@pytest.mark.parametrize("k", [5.0, 20.0, 200.0, 1e4])
def test_saturated_loss(k, count, make, norm):
    for attack in (codim.fgsm, codim.bim):
        found = attack(make(k), ORIGIN.repeat(count, 1), ZERO.repeat(count), 1.5, norm)
        np.testing.assert_allclose(found[:, 1], 1.5, rtol=1e-6)


@LINES
def test_a_tiny_gradient_still_gives_a_whole_step(make):
    assert codim.fgsm(make(1e-30), ORIGIN, ZERO, 1.5, 2)[0, 1] == pytest.approx(1.5)


def test_lost_gradient_term():
    model = Formula(lambda u: torch.cat([3 * u, u - 17], 1))
    assert codim.fgsm(model, torch.zeros(1, 1), ZERO, 1.0).item() == -1


@NORMS
@pytest.mark.parametrize(
    "model",
    [
        Formula(lambda x: torch.ones(len(x), 2)),
        Formula(lambda x: 0 * x + torch.tensor([1, 0])),
        shallow_line(0.0),
    ],
)
def test_zero_gradient_is_counted(model, norm):
    x, y = np.float32([[0, 1], [2, 3]]), np.array([0, 0])
    trial = Trial(data := Dataset(x, y, x, y), model, others={"nearest_neighbor": nearest_neighbor(data)})
    found = gradient_sweep(trial, attack="bim", norm=norm, budgets=[0.5], steps=5)
    np.testing.assert_array_equal(found["points"][0], x)
    assert accuracy_under_attack(trial, {"epsilon": [0.5], **found}).table["n_stalled"].tolist() == [2, 2]


@LINES
def test_nan_logits(make):
    with pytest.raises(ValueError, match="NaN"):
        codim.bim(make(math.nan), ORIGIN, ZERO, 1.0, 2)


def test_probabilities_are_attacked_as_logarithms_or_refused():
    def squash(z):  # neither a softmax nor a sigmoid, whose own input would stand in
        return (powers := (z - z.amax(1, True)).exp()) / powers.sum(1, True)

    gentle, steep = (Formula(lambda x, k=k: squash(line(k)(x))) for k in (10, 1000))
    assert codim.bim(gentle, ORIGIN, ZERO, 1.5, 2)[0, 1] == pytest.approx(1.5)
    assert codim.predict(gentle, np.float32([[0, 0], [0, 2]])).tolist() == [0, 1]
    with pytest.raises(ValueError, match="softmax"):
        codim.bim(steep, ORIGIN, ZERO, 1.5, 2)


@NORMS
@LINES
@pytest.mark.parametrize("attack", [codim.bim, codim.pgd])
@pytest.mark.parametrize("eps", [0, 0.01, 0.05, 0.3])
def test_budget_holds_whatever_the_step(eps, attack, make, norm):
    found = attack(make(1.0), ORIGIN.repeat(50, 1), ZERO.repeat(50), eps, norm, steps=100, step_size=0.05)
    assert size(found, norm).max() <= eps * (1 + 1e-6)
    np.testing.assert_allclose(found[:, 1], eps, rtol=1e-4)


def test_budget_out_of_reach():
    with warnings.catch_warnings(action="error"):
        assert codim.bim(line(1), ORIGIN, ZERO, 50.0, 2)[0, 1] == pytest.approx(50)
    with pytest.warns(UserWarning, match="cannot reach"):
        codim.bim(line(1), ORIGIN, ZERO, 50.0, 2, step_size=0.05)


def test_projection_leaves_its_argument():
    points = torch.tensor([[0.3, 0.4], [3.0, 4.0]])
    np.testing.assert_allclose(Ball(torch.zeros(2, 2), 1.0, Threat(2)).project(points), [[0.3, 0.4], [0.6, 0.8]])
    assert points[1].tolist() == [3, 4]


@ATTACKS
@NORMS
def test_no_box_is_assumed(attack, norm):
    x = torch.tensor([[-10.0, 7.0]])
    assert 0.29 < size(attack(line(1), x, ZERO, 0.3, norm) - x, norm) < 0.30001
    with pytest.raises(ValueError, match="outside the bounds"):
        attack(line(1), x, ZERO, 0.3, norm, bounds=(0, 1))


@pytest.mark.parametrize("backend", ["codim", "cleverhans"])
def test_training_mode_is_suspended_and_restored(backend):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 2))
    model[3].eval()
    x, y, before = torch.randn(6, 2), ZERO.repeat(6), copy.deepcopy(model.state_dict())
    whole, part = (perturb(model, x[:n], y[:n], [0.5], 2, steps=5, backend=backend).points[0] for n in (6, 2))
    torch.testing.assert_close(whole[:2], part)
    with pytest.raises(ValueError, match="label 7"):
        codim.bim(model, x, y + 7, 0.5)
    assert [layer.training for layer in model] == [True, True, True, False, True]
    torch.testing.assert_close(model.state_dict(), before)
    assert all(parameter.grad is None and parameter.requires_grad for parameter in model.parameters())


@NORMS
@pytest.mark.parametrize("model", [Formula(lambda u: u[:, 0] - 1), Formula(lambda u: u - 1)])
def test_one_logit(model, norm):
    found = codim.bim(model, torch.zeros(2, 1), torch.tensor([0, 1]), 1.5, norm)
    assert found.flatten().tolist() == pytest.approx([1.5, -1.5])
    assert codim.predict(model, found).tolist() == [1, 0]


@LINES
@ATTACKS
def test_callers_context(attack, make):
    expected = attack(make(1.0), ORIGIN, ZERO, 1.0, 2)
    model = make(1.0)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            torch.testing.assert_close(attack(model, ORIGIN.clone(), ZERO.int(), 1.0, 2), expected)
    torch.testing.assert_close(attack(make(1.0).double(), ORIGIN.double(), ZERO, 1.0, 2).float(), expected)
    from_arrays = attack(model, np.zeros((1, 2))[:, ::-1], np.zeros(1, np.int32), 1.0, 2)
    assert from_arrays.dtype == np.float64
    np.testing.assert_allclose(from_arrays, expected, atol=1e-6)
    assert attack(model, np.zeros((0, 2)), [], 1.0, 2).shape == (0, 2)
    assert not ORIGIN.any()


@LINES
@pytest.mark.parametrize("label", [2, -1, 0.5])
def test_label_outside_the_classes(make, label):
    with pytest.raises(ValueError, match=f"label {label} "):
        codim.bim(make(1.0), ORIGIN, [label], 1.0, 2)


def test_overshoot_never_raises_robust_accuracy():
    x, y = np.zeros((1, 1), np.float32), np.array([0])
    trial = Trial(Dataset(x, y, x, y), Formula(lambda u: with_zero(0.25 - (u[:, 0] - 1) ** 2)))
    found = gradient_sweep(trial, attack="fgsm", norm="inf", budgets=[0, 1, 2])
    table = accuracy_under_attack(trial, {"epsilon": [0, 1, 2], **found}, classifiers=["network"]).table
    assert table["accuracy"].tolist() == [1, 0, 1]
    assert table["robust_accuracy"].tolist() == [1, 0, 0]


@pytest.mark.parametrize(("norm", "backend"), [(2, "codim"), ("inf", "codim"), (2, "cleverhans")])
def test_memory_stays_flat(norm, backend):
    model, x, resident = codim.shallow_network(502, 8), torch.randn(64, 502), []
    for calls in (20, 1000):
        for _ in range(calls):
            perturb(model, x, ZERO.repeat(64), [1.0], norm, steps=2, backend=backend)
        resident.append(psutil.Process().memory_info().rss)
    assert resident[1] - resident[0] < 30e6  # one leaked batch a call would be 128 MB


def test_an_exported_model_is_attacked_as_in_eager_mode():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 3)).eval(), torch.randn(5, 2)
    exported = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},)).module()
    torch.testing.assert_close(*(codim.bim(each, x[:3], [0, 1, 2], 0.5, 2) for each in (exported, model)))
