"""The passes without autograd against torch itself."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits
from torch import nn

import codim
from codim.engines import stack as stacks
from codim.engines.ascent import Ascent, ascend, cube_noise
from codim.engines.stack_ascent import ascend_stack
from codim.geometry.threat import Threat
from codim.models.classifier import Network
from codim.models.outputs import Logits
from codim.training import checkpoint
from codim.training.learners import AutogradLearner, Shuffled, learner_for
from codim.training.loop import epochs


def dense(classes=3, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 7), nn.ReLU(), nn.Linear(7, classes))


def convolutional(first=None, pool=None):
    torch.manual_seed(0)
    blocks = first or nn.Conv2d(2, 5, 3, padding=1), nn.ReLU(), pool or nn.MaxPool2d(2)
    return nn.Sequential(*blocks, nn.Conv2d(5, 4, 3), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(4, 3))


NETWORKS = pytest.mark.parametrize(("make", "shape"), [(dense, (6,)), (convolutional, (2, 8, 8))])


def stack_of(model, x):
    return stacks.stack_of(Network(model).structure(x), x)


def labeller(model, x):
    return stacks.labeller(Network(model), x)


def flat(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


@given(
    channels=st.sampled_from([1, 3, 8, 40]),
    filters=st.sampled_from([1, 7, 32, 33, 70]),
    size=st.integers(1, 6),
    padding=st.integers(0, 4),
    extra=st.tuples(st.integers(1, 8), st.integers(1, 8)),
    bias=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_a_convolutions_passes_are_torchs(channels, filters, size, padding, extra, bias, seed):
    """Small whole numbers make every sum exact, and ties in the pools common."""
    torch.manual_seed(seed)
    x = torch.randint(-1, 3, (3, channels, *(max(1, size + more - 2 * padding) for more in extra))).float()
    block = nn.Conv2d(channels, filters, size, padding=padding, bias=bias), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*block, nn.Linear(nn.Sequential(*block)(x).shape[1], 2))
    for parameter in model.parameters():
        parameter.data = torch.randint_like(parameter, -1, 2)
    logits, pull = model(x.requires_grad_()), torch.randint(-2, 3, (3, 2)).float()
    (in_x,) = torch.autograd.grad(logits, x, pull)
    stack = stack_of(model, x)
    ours, memos = stack.forward(x.detach().numpy())
    np.testing.assert_array_equal(ours, logits.detach())
    np.testing.assert_array_equal(stack.backward(pull.numpy(), memos), in_x)


@given(
    classes=st.sampled_from([1, 2, 5]),
    norm=st.sampled_from([2, math.inf]),
    rule=st.sampled_from(["pgd", "cleverhans", "sign"]),
    bounds=st.sampled_from([None, (0, 1)]),
    random_start=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_stacks_attack_is_the_autograd_attack(classes, norm, rule, bounds, random_start, seed):
    model = dense(classes, seed).double()
    x, y = torch.rand(40, 6).double(), torch.randint(max(2, classes), (40,))
    with torch.no_grad():
        model[2].bias -= 0.4 * (seed % 2)  # some points then have no gradient
        model[4].bias[0] += 10  # confident enough for cleverhans's floor
    noise = cube_noise(np.random.default_rng(seed), x) if random_start else None
    arguments = (
        x,
        y,
        [0.6] if random_start else [0.0, 0.02, 0.33, 0.6],
        Ascent(Threat(norm, bounds), 15, 0.05, rule),
        noise,
    )
    fast, general = ascend_stack(stack_of(model, x), *arguments), ascend(Logits(model), *arguments)
    torch.testing.assert_close(fast.points, general.points, atol=1e-9, rtol=0)
    assert torch.equal(fast.stalled, general.stalled)


@pytest.mark.parametrize("threads", [1, 2])
def test_madrys_network_is_attacked_as_by_autograd(threads, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    torch.manual_seed(0)
    model, x, y = codim.madry_network(), torch.rand(5, 1, 28, 28), torch.arange(5)
    with threadpool_limits(threads):
        fast, general = (codim.fgsm(each, x, y, 0.1, bounds=(0, 1)) for each in (model, nn.Sequential(model)))
        np.testing.assert_array_equal(labeller(model, x)(x), codim.predict(model, x))
    assert (fast == general).float().mean() > 0.99


def test_many_rows_are_attacked_in_blocks():
    model, x, y = dense().double(), torch.rand(9000, 6).double(), torch.randint(3, (9000,))
    fast, general = (codim.pgd(each, x, y, 0.2, 2, steps=2) for each in (model, nn.Sequential(model)))
    torch.testing.assert_close(fast, general)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    "model",
    [
        convolutional(nn.Conv2d(2, 5, 3, padding=1, padding_mode="reflect")),
        convolutional(nn.Conv2d(2, 5, 3, padding="same")),
        convolutional(nn.Conv2d(2, 5, 3, padding=2, dilation=2)),
        convolutional(nn.Conv2d(2, 5, 3, padding=5, stride=2)),
        convolutional(nn.Conv2d(2, 5, (3, 1), padding=(1, 0))),
        convolutional(pool=nn.MaxPool2d(3, 2, 1)),
        convolutional(pool=nn.MaxPool2d(2, ceil_mode=True)),
        convolutional(pool=nn.AvgPool2d(2)),
        convolutional().double(),
        nn.Sequential(nn.Flatten(), Doubled(128, 2)),
        nn.Sequential(nn.Flatten(), nn.ReLU(), nn.Linear(128, 2)),
        nn.Sequential(nn.Flatten(), nn.Linear(128, 2), nn.Softmax(1)),
        nn.Sequential(nn.Flatten(), nn.utils.parametrizations.weight_norm(nn.Linear(128, 2))),
        nn.Sequential(nn.Flatten(), nn.Linear(127, 2)),
    ],
)
def test_other_layers_are_left_to_torch(model):
    assert stack_of(convolutional(), torch.empty(1, 2, 8, 8))
    assert stack_of(model, torch.empty(1, 2, 8, 8)) is None


@NETWORKS
@pytest.mark.parametrize("layer", [0, -1])
def test_weights_that_are_not_finite_are_named(layer, make, shape):
    model, x = make(), torch.rand(4, *shape)
    model[layer].bias.data[0] = math.nan
    for call in (lambda: codim.bim(model, x, [0, 1, 2, 0], 0.1), lambda: labeller(model, x)(x)):
        with pytest.raises(ValueError, match="NaN or infinite logits"):
            call()


@NETWORKS
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_training_is_autograds(optimizer, layout, make, shape):
    fast, general = (make().to(memory_format=layout) for _ in range(2))
    x, y, before = torch.rand(20, *shape), torch.randint(3, (20,)), flat(fast)
    plan = codim.Recipe(optimizer, 0.01, epochs=3, batch_size=8, weight_decay=0.01), codim.Adversary("pgd", 0.1)
    losses = [codim.train(model, x, y, *plan) for model in (fast, nn.Sequential(general))]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    torch.testing.assert_close(flat(fast) - before, flat(general) - before, atol=2e-5, rtol=0)


@pytest.mark.parametrize(("layers", "activation"), [(0, "relu"), (1, "tanh"), (2, "relu"), (3, "tanh")])
@pytest.mark.parametrize(("optimizer", "decay"), [("adam", 0), ("adam", 0.01), ("sgd", 0)])
def test_dense_layers_take_torchs_own_updates(optimizer, decay, layers, activation):
    """Most columns are zero: they are skipped, unless their weights decay."""
    torch.manual_seed(layers)
    ours, x, y = codim.dense_network(9, layers, 7, activation, 3).double(), torch.randn(20, 9), torch.randint(3, (20,))
    plain, x = copy.deepcopy(ours), x.double() * (torch.arange(9) % 3 == 1)
    recipe = codim.Recipe(optimizer, 0.03, weight_decay=decay)
    learner = learner_for(Network(ours), Shuffled(x, y), x, recipe, None, False)
    assert not isinstance(learner, AutogradLearner)
    stepper = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer]
    stepper = stepper(plain.parameters(), 0.03, weight_decay=decay)
    for rows in [slice(0, 12), slice(12, 19), slice(19, 20)] * 5:
        stepper.zero_grad()
        loss = nn.functional.cross_entropy(plain(x[rows]), y[rows])
        loss.backward()
        stepper.step()
        assert learner.update(x[rows], y[rows], 0.03, 1.0) == pytest.approx(loss.item(), rel=1e-9)
    torch.testing.assert_close(flat(ours), flat(plain), atol=1e-9, rtol=0)


@pytest.mark.filterwarnings("error")
def test_dense_layers_that_diverge_end_their_training():
    model, x, y = codim.dense_network(6, 2, 9), torch.rand(20, 6), torch.arange(20) % 2
    losses = codim.train(model, x, y, codim.Recipe("sgd", 1e30, epochs=9))
    assert len(losses) < 9 and not math.isfinite(losses[-1])


def test_dropout_and_shared_frozen_or_missing_weights_are_trained_by_autograd():
    shared, frozen, x, y = nn.Linear(6, 6), codim.shallow_network(6), torch.rand(4, 6), torch.arange(4) % 2
    frozen[2].requires_grad_(False)
    for model in (
        nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Dropout(), nn.Linear(6, 2)),
        nn.Sequential(shared, nn.ReLU(), shared),
        nn.Sequential(shared, nn.Tanh(), nn.Dropout(), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 2)),
        nn.Sequential(shared, nn.Tanh(), shared, nn.Tanh(), nn.Linear(6, 2)),
        codim.dense_network(6, 2, 5, "gelu"),
        nn.Sequential(nn.Linear(6, 6, bias=False), nn.ReLU(), nn.Linear(6, 2)),
        codim.shallow_network(6, 5, 1),
        frozen,
    ):
        assert isinstance(learner_for(Network(model), Shuffled(x, y), x, codim.Recipe(), None, False), AutogradLearner)


@NETWORKS
def test_training_goes_on_from_its_checkpoint(make, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL", 0)
    whole = make().to(memory_format=torch.channels_last)
    x, y, recipe = torch.rand(20, *shape), torch.randint(3, (20,)), codim.Recipe("adam", 0.01, epochs=4, batch_size=8)
    first, resumed = copy.deepcopy(whole), copy.deepcopy(whole)
    interrupted = epochs(first, Shuffled(x, y), recipe, checkpoint=tmp_path / "run.h5")
    for _ in range(3):
        next(interrupted)
    nn.init.zeros_(resumed[0].weight)  # only the checkpoint can bring it back
    codim.train(resumed, x, y, recipe, checkpoint=tmp_path / "run.h5")
    codim.train(whole, x, y, recipe)
    torch.testing.assert_close(flat(resumed), flat(whole), atol=0, rtol=0)


class Negated(nn.Sequential):
    def __call__(self, x):
        return -super().__call__(x)


def test_a_call_or_a_global_hook_of_ones_own_is_left_to_torch():
    x = torch.rand(1, 6)
    assert stack_of(Negated(*dense()), x) is None
    with nn.modules.module.register_module_forward_pre_hook(lambda *_: None):
        assert stack_of(dense(), x) is None


def test_a_bias_may_be_a_buffer():
    model, x = dense(), torch.rand(5, 6)
    del model[4].bias
    model[4].register_buffer("bias", torch.tensor([0.0, 9.0, 0.0]))
    np.testing.assert_allclose(stack_of(model, x).forward(x.numpy())[0], model(x).detach(), atol=1e-6)


@NETWORKS
@pytest.mark.parametrize("cut", [np.s_[:2], np.s_[:, :1]])
def test_weights_of_the_wrong_shape_get_torchs_error(cut, make, shape):
    model = make()
    model[0].weight.data = model[0].weight.data[cut].clone()
    with pytest.raises(RuntimeError, match=r"size|shape|channels"):
        codim.fgsm(model, torch.rand(2, *shape), [0, 1], 0.1)


def test_training_heeds_a_gradient_hook_and_takes_any_layer():
    x, y, recipe = torch.rand(20, 6), torch.arange(20) % 3, codim.Recipe(epochs=20, learning_rate=0.01)
    masked, other = codim.shallow_network(6, 9, 3), nn.Sequential(nn.Linear(6, 9), nn.PReLU(), nn.Linear(9, 3))
    before = masked[0].weight.detach().clone()
    masked[0].weight.register_hook(torch.zeros_like)
    for model in (masked, other):
        losses = codim.train(model, x, y, recipe)
        assert losses[-1] < losses[0]
    assert torch.equal(masked[0].weight, before)
