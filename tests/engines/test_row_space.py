import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import codim
from codim.engines import row_space
from codim.engines.ascent import cube_noise
from codim.engines.row_space import RowSpaceStep, product
from codim.geometry.threat import Threat
from codim.models.classifier import Network
from codim.runtime import seeded_torch
from codim.training import checkpoint
from codim.training.learners import Shuffled, learner_for
from codim.training.loop import epochs


def problem(inputs=70, hidden=100, classes=2, seed=0, dtype=torch.float32, rotated=False):
    """Classes in the first two coordinates, and a network with units that are rarely on, or never."""
    with seeded_torch(seed):
        model, y = codim.shallow_network(inputs, hidden, classes), torch.randint(classes, (75,))
        x = torch.zeros(75, inputs)
        x[:, 0], x[:, 1] = 2.0 * y, 3 * torch.randn(75)
        if rotated:
            x = x @ torch.linalg.qr(torch.randn(inputs, inputs))[0]
    with torch.no_grad():
        model[0].bias -= 0.3 * (seed % 2)
        model[0].bias[::2] -= 20 * (seed % 3)
        model[2].bias[0] += 11 * (seed % 5 == 0)  # confident enough for cleverhans's floor
    return model.to(dtype), x.to(dtype), y


def step_of(model, x, y, adversary, bounds=None, loss=None):
    network, batches = Network(model), Shuffled(x, y)
    learner = learner_for(network, batches, x, codim.Recipe(), loss, attacked=True)
    return adversary.against(network, x, Threat.around(x, adversary.norm, bounds)).fused_with(learner, batches)


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def fused_and_autograd(model, x, y, recipe, adversary):
    """Each one's losses and weights. Wrapping hides the shape that the engines look for."""
    assert isinstance(step_of(model, x[: recipe.batch_size], y[: recipe.batch_size], adversary), RowSpaceStep)
    models = model, nn.Sequential(copy.deepcopy(model))
    return [(codim.train(each, x, y, recipe, adversary), flat(each)) for each in models]


@settings(max_examples=30)
@given(
    shape=st.sampled_from([(2, 5), (3, 100), (70, 64), (150, 100), (3, 700)]),
    classes=st.sampled_from([2, 2, 4]),
    rule=st.sampled_from(["pgd", "cleverhans"]),
    optimizer=st.sampled_from(["adam", "sgd"]),
    weight_decay=st.sampled_from([0.0, 0.01]),
    ramp=st.sampled_from([0.0, 0.9]),
    steps=st.sampled_from([1, 4]),  # the third batch is short
    rotated=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_fused_steps_are_autograds(shape, classes, rule, optimizer, weight_decay, ramp, steps, rotated, seed):
    recipe = codim.Recipe(optimizer, 0.02, batch_size=32, max_steps=steps, weight_decay=weight_decay, ramp=ramp)
    task = problem(*shape, classes, seed, torch.float64, rotated)
    ours, theirs = fused_and_autograd(*task, recipe, codim.Adversary(rule, steps=12))
    assert ours[0] == pytest.approx(theirs[0], rel=1e-6)
    torch.testing.assert_close(ours[1], theirs[1], atol=1e-6, rtol=0)


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize(("rule", "classes", "rotated"), [("cleverhans", 2, False), ("pgd", 3, True)])
def test_fused_steps_are_autograds_in_float32(rule, classes, rotated, optimizer, steps):
    """At a near tie, rounding flips a unit and autograd's own loss jumps. So most seeds must agree, and not all."""
    recipe, gaps = codim.Recipe(optimizer, 0.02, batch_size=32, max_steps=steps, weight_decay=0.01), []
    for seed in (3, 6, 9):
        model, x, y = problem(150, 100, classes, seed, rotated=rotated)
        before = flat(model)
        (losses, weights), (expected, reached) = fused_and_autograd(model, x, y, recipe, codim.Adversary(rule))
        gaps.append(
            [np.abs(np.divide(losses, expected) - 1).max(), (weights - reached).norm() / (reached - before).norm()]
        )
    assert (np.median(gaps, axis=0) < [1e-4, 0.01]).all()


def test_a_network_too_wide_for_a_gram_matrix(monkeypatch):
    monkeypatch.setattr(row_space, "_LARGEST_GRAM", 0)
    task = problem(70, 64, seed=1, dtype=torch.float64)
    ours, theirs = fused_and_autograd(*task, codim.Recipe(epochs=2, batch_size=8), codim.Adversary())
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("ignore:the model's gradient is 0")
@pytest.mark.parametrize("lost", ["every unit", "the budget"])
def test_an_adversary_that_cannot_move(lost):
    model, x, y = problem(dtype=torch.float64)
    model[0].bias.data -= 100 * (lost == "every unit")
    adversary = codim.Adversary(eps=float(lost != "the budget"))
    ours, theirs = fused_and_autograd(model, x, y, codim.Recipe(epochs=2), adversary)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_ends_the_run_in_the_same_epoch():
    ours, theirs = fused_and_autograd(*problem(seed=3), codim.Recipe("sgd", 1e25, epochs=9), codim.Adversary())
    assert len(ours[0]) == len(theirs[0]) < 9
    assert not math.isfinite(ours[0][-1])


def test_a_resumed_run_ends_as_the_whole_one(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL", 0)
    (whole, x, y), resumed, saved = problem(300), problem(300)[0], tmp_path / "run.h5"
    plan = codim.Recipe(epochs=4, batch_size=64, ramp=0.9), codim.Adversary()
    for _ in zip(range(3), epochs(problem(300)[0], Shuffled(x, y), *plan, checkpoint=saved), strict=False):
        pass
    nn.init.zeros_(resumed[0].weight)  # only the checkpoint can bring it back
    assert codim.train(resumed, x, y, *plan, checkpoint=saved) == codim.train(whole, x, y, *plan)
    assert torch.equal(flat(resumed), flat(whole))


def test_other_attacks_and_losses_are_not_fused(monkeypatch):
    task = problem()
    for adversary in (codim.Adversary("sign"), codim.Adversary(norm="inf"), codim.Adversary(backend="cleverhans")):
        assert step_of(*task, adversary) is None
    assert step_of(*task, codim.Adversary(), bounds=(-50, 50)) is None
    assert step_of(*task, codim.Adversary(), loss=lambda model, x, *_: model(x).sum()) is None
    monkeypatch.setattr(row_space, "pays_off", lambda *_: False)
    assert step_of(*task, codim.Adversary()) is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rows", [1, 128, 127])
def test_the_random_start_is_numpys(rows, dtype):
    step, like = step_of(*problem(dtype=dtype), codim.Adversary()), torch.empty(rows, 501, dtype=dtype)
    ours, theirs = (np.random.Generator(np.random.SFC64(5)) for _ in range(2))
    for _ in range(2):
        assert ours.integers(9) == theirs.integers(9)  # leaves half a word in the generator
        torch.testing.assert_close(step.draw(ours, like), cube_noise(theirs, like), atol=0, rtol=0)


@given(
    sizes=st.tuples(st.integers(1, 200), st.integers(0, 200), st.sampled_from([3, 64, 65, 200])),
    density=st.sampled_from([0, 0.1, 0.3, 1]),
    transposed=st.booleans(),
)
def test_the_sparse_product_is_the_dense_one(sizes, density, transposed):
    (n, inner, width), rng = sizes, np.random.default_rng(sizes)
    a, b = rng.normal(size=(n, inner)) * (rng.random((n, inner)) < density), rng.normal(size=(inner, width))
    given_as = a.T.copy() if transposed else np.pad(a, [(0, 0), (0, -inner % 16)])
    found = product(given_as, b, np.full((n, width), np.nan), transposed=transposed)
    np.testing.assert_allclose(found, a @ b, atol=1e-12)
