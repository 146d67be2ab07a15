"""One set of checks that every entry point passes, on torch models as people write them.

Each model is the rule sum(x) > 6 on the unit cube. A row's radius is |sum(x) − 6| over 12 under L∞, and over √12
under L2.
"""

import copy
import warnings
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import codim
from codim.errors import UserError
from codim.models.classifier import Network

X = torch.rand(21, 12, generator=torch.Generator().manual_seed(1))
Z = (X.sum(1) - 6).double().numpy()
Y, RADIUS = (Z > 0).astype(int), {"inf": abs(Z) / 12, 2: abs(Z) / 12**0.5}
EPS = {"inf": 0.05, 2: 0.17}


class Written(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.layer = body, linear()

    def forward(self, x):
        return self.body(self.layer, x)


def linear():
    layer = nn.Linear(12, 1)
    nn.init.ones_(layer.weight)
    nn.init.constant_(layer.bias, -6)
    return layer


def pair(z):
    return torch.cat([-z / 2, z / 2], 1)


def written(body):
    return lambda: Written(body)


def exported(**limits):
    shapes = [{0: torch.export.Dim("rows", **limits)}] if limits else None
    return torch.export.export(nn.Sequential(linear()), (X[:4].clone(),), dynamic_shapes=shapes).module()


def at_most_five(layer, x):
    assert len(x) <= 5
    return layer(x)


def made_in_inference_mode():
    with torch.inference_mode():
        return Written(lambda m, x: m(x))


class NoisyUnlessTold(Written):
    """Only its own `train` knows how to switch the noise off."""

    def __init__(self):
        super().__init__(None)
        self.noise = 0.05

    def train(self, mode=True):
        self.noise = 0.05 * mode
        return super().train(mode)

    def forward(self, x):
        return self.layer(x + self.noise * torch.randn_like(x))


class Restless(Written):
    def __init__(self):
        super().__init__(None)
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("rows", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.rows = self.rows + len(x)
        return self.layer(x)


class SoftmaxOnlyInEvaluation(Written):
    def forward(self, x):
        return pair(self.layer(x)) if self.training else pair(self.layer(x)).softmax(1)


class HuggingFaceLike(OrderedDict):
    def __getattr__(self, name):
        return self[name]


@dataclass
class Result:
    hidden: torch.Tensor
    logits: torch.Tensor


Named = namedtuple("Named", "hidden logits")

ZOO = {
    "one logit": linear,
    "squeezed": written(lambda m, x: m(x).squeeze()),
    "squeezed inside": written(lambda m, x: pair(m(x)).squeeze().log_softmax(1)),
    "spare axes": written(lambda m, x: pair(m(x))[:, :, None, None]),
    "small logit": written(lambda m, x: m(x) / 100),
    "sigmoid": lambda: nn.Sequential(linear(), nn.Sigmoid()),
    "confident sigmoid": written(lambda m, x: (300 * m(x)).sigmoid().clamp(1e-7, 1 - 1e-7)),
    "confident softmax": written(lambda m, x: pair(1000 * m(x)).softmax(1)),
    "column of a softmax": written(lambda m, x: pair(m(x)).softmax(1)[:, 1]),
    "mean of sigmoids": written(lambda m, x: (m(x).sigmoid() + (2 * m(x)).sigmoid()) / 2),
    "probit": written(lambda m, x: (1 + m(x).erf()) / 2),
    "hard sigmoid": written(lambda m, x: (z := m(x) / 8 + 0.5).relu() - (z - 1).relu()),
    "two probabilities": written(lambda m, x: torch.cat([1 - (p := m(x).sigmoid()), p], 1)),
    "one log-probability": written(lambda m, x: F.logsigmoid(m(x))),
    "log of a softmax": written(lambda m, x: pair(1000 * m(x)).softmax(1).log()),
    "declared": lambda: codim.Returning(Written(lambda m, x: (x + 1, 0.5 + m(x).tanh() / 8)), "probabilities", 1),
    "tuple": written(lambda m, x: (pair(m(x)), 2 * x)),
    "after a loss": written(lambda m, x: [x.mean(), z := pair(m(x)), z.argmax(1)]),
    "beside another head": written(lambda m, x: {"aux": {"logits": -m(x)}, "logits": m(x)}),
    "named tuple": written(lambda m, x: Named(2 * x, m(x))),
    "dataclass": written(lambda m, x: Result(2 * x, m(x))),
    "Hugging Face": written(lambda m, x: HuggingFaceLike(loss=None, pooled=2 * x, logits=pair(m(x)), states=(x, x))),
    "double": lambda: linear().double(),
    "half": lambda: linear().half(),
    "bfloat16": lambda: linear().bfloat16(),
    "written in bfloat16": lambda: Written(lambda m, x: m(x)).bfloat16(),
    "in place": written(lambda m, x: m(2 * x.sub_(0.5).div_(2) + 0.5)),
    "dropout and batch norm": lambda: nn.Sequential(nn.Dropout(0.01), linear(), nn.BatchNorm1d(1, momentum=0.5)),
    "own eval": NoisyUnlessTold,
    "changes its buffers": Restless,
    "softmax only in evaluation": lambda: SoftmaxOnlyInEvaluation(None),
    "made in inference mode": made_in_inference_mode,
    "five rows at most": written(at_most_five),
    "one row at a time": written(lambda m, x: m(x.view(1, 12))),
    "export of 3 to 5 rows": lambda: exported(min=3, max=5),
    "export of 4 rows": exported,
}
WITHOUT_GRADIENT = {
    "detach": written(lambda m, x: m(x.detach())),
    "no_grad": written(torch.no_grad()(lambda m, x: m(x).sigmoid())),
    "rounding": written(lambda m, x: m((x * 2**14).round() / 2**14)),
    "NumPy": written(lambda m, x: m(torch.from_numpy(x.numpy() + 0))),
    "no derivative": written(lambda m, x: m(x // 2**-14 * 2**-14)),
    "hard labels": written(lambda m, x: m(x) > 0),
}
PROVABLE = ["one logit", "double", "sigmoid", "tuple", "Hugging Face", "squeezed", "in place"]
SLACK = {"half": 0.004, "bfloat16": 0.02, "written in bfloat16": 0.02}  # what their rounding can add to a logit


@pytest.fixture
def model(name):
    """Whatever a test did with it, the model, the caller's points and torch's generator are as they were."""
    made = (ZOO | WITHOUT_GRADIENT)[name]()

    def state():
        modes = [layer.training for layer in made.modules()], getattr(made, "noise", 0)
        return copy.deepcopy(made.state_dict()), modes, X.clone(), [each.grad for each in made.parameters()]

    before = state()
    yield made
    torch.testing.assert_close(state(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", ZOO | WITHOUT_GRADIENT)
def test_predict(model):
    np.testing.assert_array_equal(codim.predict(model, X), Y)
    with torch.inference_mode():
        assert [codim.predict(model, X[row, None].clone())[0] for row in (0, 1, 2)] == list(Y[:3])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ZOO)
def test_gradient_attacks_reach_the_closed_form(model):
    away = torch.tensor(1.0 - 2 * Y[:, None]).float().expand(-1, 12)
    torch.testing.assert_close(codim.fgsm(model, X, Y, 0.17, 2), X + 0.17 / 12**0.5 * away)
    with torch.no_grad():
        torch.testing.assert_close(codim.bim(model, X[:1], Y[:1], 0.05, steps=4), (X + 0.05 * away)[:1])
    with torch.inference_mode():
        torch.testing.assert_close(codim.pgd(model, X.clone(), Y, 0.05, steps=4), X + 0.05 * away)


@pytest.mark.parametrize("name", WITHOUT_GRADIENT)
@pytest.mark.parametrize("attack", [codim.fgsm, codim.bim, codim.pgd])
def test_gradient_attacks_say_that_they_could_not_move(model, attack):
    with pytest.warns(UserWarning, match=r"could not move \d+ of 21 points"):
        attack(model, X, Y, 0.01)


def assert_confirmed(model, distance, witness, rows, tightness, slack):
    assert (codim.predict(model, witness) != Y[rows]).all()
    np.testing.assert_allclose(distance, abs(witness - X[rows].numpy()).max(1), rtol=1e-4, atol=1e-6)
    assert (distance >= RADIUS["inf"][rows] - slack / 12 - 1e-4).all()
    assert (distance <= tightness * RADIUS["inf"][rows] + slack / 12 + 1e-4).all()


@pytest.mark.parametrize("name", [*ZOO, *(pytest.param(name, marks=pytest.mark.slow) for name in WITHOUT_GRADIENT)])
def test_worst_case(model, name):
    found = codim.worst_case(model, X[:5], Y[:5], [0.3], "inf", effort=0.02 if name in ZOO else 1)
    assert_confirmed(model, found.distance, found.witness, slice(5), 1.02, 3 * SLACK.get(name, 0))


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.slow) for name in ZOO])
def test_radius_bracket(model, name):
    found, slack = codim.radius_bracket(model, X[:5], Y[:5], "inf", restarts=0), 3 * SLACK.get(name, 0)
    assert_confirmed(model, found.upper, found.witness, slice(5), 1.02, 5 * slack)
    assert (found.lower <= RADIUS["inf"][:5] + 1e-6).all()


@pytest.mark.parametrize("name", ["half", "bfloat16"])
def test_no_error_of_a_16_bit_model_is_nearer_than_its_lower_end(model):
    lower = codim.exact_radius(model, X, Y, "inf").lower
    assert (lower > RADIUS["inf"] - 0.015).all()
    for share in np.linspace(0.9, 1, 11):
        np.testing.assert_array_equal(codim.predict(model, X.numpy() + (share * lower * (1 - 2 * Y))[:, None]), Y)


@pytest.mark.parametrize("name", PROVABLE)
def test_exact_radius(model):
    found = codim.exact_radius(model, X, Y, 2)
    np.testing.assert_allclose(found.radius, RADIUS[2], atol=1e-6)
    assert (codim.predict(model, found.witness) != Y).all()


@pytest.mark.parametrize("name", sorted(set(ZOO) - {"made in inference mode"}))
def test_a_step_of_adversarial_training_is_the_closed_form(name):
    """The loss is that of the worst points, and it falls. The last batch has one row."""
    model = ZOO[name]()
    dtypes, adversary = [each.dtype for each in model.parameters()], codim.Adversary("pgd", 0.05, "inf", 2, 0.05)
    worst = X + 0.05 * torch.tensor(1.0 - 2 * Y[:, None]).float()
    if name not in ("dropout and batch norm", "own eval"):
        (loss,) = codim.train(model, X, Y, codim.Recipe("sgd", 1e-12, epochs=1), adversary)
        logits = Network(ZOO[name]()).scores(worst)
        assert loss == pytest.approx(
            F.cross_entropy(logits, torch.tensor(Y)).item(), rel=0.02 if name in SLACK else 1e-4
        )
    with torch.inference_mode():
        codim.train(
            model, X, 1 - Y, codim.Recipe("adam", 0.3, epochs=8, batch_size=10), codim.Adversary(eps=0.01, steps=1)
        )
    assert (codim.predict(model, X) == Y).mean() < 0.8
    assert [each.dtype for each in model.parameters()] == dtypes


@pytest.mark.parametrize("name", ["detach", "NumPy", "rounding"])
def test_training_says_that_its_adversary_cannot_move(name):
    with warnings.catch_warnings(action="error"), pytest.raises((UserError, UserWarning), match="could not move"):
        codim.train(WITHOUT_GRADIENT[name](), X, Y, codim.Recipe(epochs=1), codim.Adversary())


class Embedding(nn.Module):
    def __init__(self, classes, pack):
        super().__init__()
        self.body, self.head, self.pack = nn.Linear(12, 2), nn.Linear(2, classes), pack

    def forward(self, x):
        return self.pack(inner := self.body(x), self.head(inner))


REFUSED = {
    "logit or a probability": written(lambda m, x: 0.5 + m(x).tanh() / 8),
    "logit or a log-probability": written(lambda m, x: (0.5 + m(x).tanh() / 8).log()),
    "never negative": written(lambda m, x: 100 * m(x).sigmoid()),
    "as labels": written(lambda m, x: x[:, :3].argmax(1)),
    r"0 \(width 12\), 1 \(width 2\).*key=1": written(lambda m, x: (2 * x, pair(m(x)))),
    r"0 \(width 2\), 1 \(width 10\).*key=1": lambda: Embedding(10, lambda *both: both),
    r"0 \(width 2\), 1 \(width 2\).*key=1": lambda: Embedding(2, lambda *both: both),
    "'out'.*key='classes'": lambda: Embedding(3, lambda inner, scores: {"out": inner, "classes": scores}),
    r"0 \(width 1\), 1 \(width 2\)": written(lambda m, x: ((z := pair(m(x))).amax(1), z)),
    "'a'.*'b'": written(lambda m, x: {"a": m(x), "b": -m(x)}),
    r"not \(\d+, 3, 4\)": written(lambda m, x: x.view(-1, 3, 4)),
    "from call to call": written(lambda m, x: m(F.dropout(x, 0.005))),
    "call to call": written(lambda m, x: m(x + 0.01 * np.random.default_rng().normal())),
    "Dropout and noise": written(lambda m, x: (1000 * m(x + 0.1 * torch.randn_like(x))).sigmoid()),
    "with the batch": written(lambda m, x: m(x - x.mean(0) + 0.5)),
    "batch norm": lambda: nn.Sequential(nn.BatchNorm1d(12, track_running_stats=False), linear()),
    "training mode": lambda: torch.export.export(nn.Sequential(nn.BatchNorm1d(12), linear()), (X[:4],)).module(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_model_with_no_sure_label_is_refused_everywhere(message):
    model = REFUSED[message]()
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    for ask in (codim.worst_case, codim.radius_bracket, partial(codim.pgd, eps=0.1), lambda *a: codim.predict(*a[:2])):
        with pytest.raises(UserError, match=message):
            ask(model, X, Y)
    torch.testing.assert_close((model.state_dict(), torch.get_rng_state()), (before, generator), rtol=0, atol=0)


def test_a_logit_that_only_looks_like_a_probability_is_a_logit():
    within = X[(Z > 0) & (Z < 0.5)]
    assert codim.predict(Written(lambda m, x: m(x)), within).tolist() == [1] * len(within)
    assert codim.predict(codim.Returning(REFUSED["logit or a probability"](), "logits"), X).all()


def test_a_declared_model_can_be_exported():
    declared = codim.Returning(REFUSED["logit or a probability"](), "probabilities")
    program = torch.export.export(declared, (X[:4].clone(),), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    np.testing.assert_array_equal(codim.predict(program.module(), X), Y)


def test_the_model_gets_batches_of_a_size_that_does_not_grow_with_the_data():
    sizes = []
    model = Written(lambda m, x: sizes.append(len(x)) or pair(m(x.flatten(1)[:, :12])))
    codim.fgsm(model, torch.zeros(20, 3, 224, 224), np.zeros(20), 0.1)
    assert max(sizes) == 6


def test_the_callers_autocast_changes_nothing():
    expected = codim.worst_case(linear(), X, Y, effort=0.1).distance
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(codim.worst_case(linear(), X, Y, effort=0.1).distance, expected)
        assert torch.is_autocast_enabled("cpu")
