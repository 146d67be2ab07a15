import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from codim.models.tracing import traced_layers


def as_plain_network(model, example):
    if (layers := traced_layers(model, example)) is None:
        return None
    network = nn.Sequential(nn.Flatten())
    for layer in layers:
        linear = nn.Linear(*layer.weight.shape[::-1], device="meta")
        linear.weight, linear.bias = (nn.Parameter(torch.from_numpy(each)) for each in (layer.weight, layer.bias))
        network.extend([linear, nn.ReLU()])
    return network[:-1]


class Written(nn.Module):
    """A model with its own forward method, for images (n, 3, 2, 2). Three classes, like the traced batch's rows."""

    def __init__(self, body):
        super().__init__()
        self.body, self.offset = body, torch.rand(12)
        self.first, self.middle, self.last = nn.Linear(12, 12), nn.Linear(12, 12), nn.Linear(12, 3)
        self.one, self.convolution = nn.Linear(12, 1), nn.Conv2d(3, 12, 2, padding=1)
        self.norm, self.dropout = nn.BatchNorm1d(12), nn.Dropout()
        self.register_buffer("mean", torch.rand(3, 1, 1))
        self.register_buffer("std", torch.rand(3) + 0.5)
        self.norm(3 * torch.randn(5, 12) + 1)
        self.eval()

    def forward(self, x):
        return self.body(self, x)

    def plain(self, x):
        return self.last(F.relu(self.first(x.view(len(x), -1))))


def everything(m, x):
    x.sub_(m.mean).div_(m.std[:, None, None])
    x[:, 0] = 2 * x[:, 0] - 1
    hidden = m.norm(m.middle(m.first(x.flatten(1).float() - m.offset)))
    hidden.view(-1, 3, 4).relu_()
    return F.log_softmax(m.last(m.dropout(hidden)), dim=-1)


def through_data(m, x):
    x = x + 1
    x.data = x.data.clamp(max=1e6)
    return m.plain(x)


def through_a_view(m, x):
    x = x + 1
    x[:, 0].clamp_(max=1e6)
    return m.plain(x)


def counting(m, x):
    m.mean.add_(1e-9)
    return m.plain(x - m.mean)


PLAIN = {
    "everything": (everything, 4, lambda z: z.log_softmax(1)),
    "softmax": (lambda m, x: m.plain((x - m.mean.type_as(x)) / 0.3).softmax(1), 4, lambda z: z.softmax(1)),
    "one logit": (lambda m, x: m.one(m.dropout(m.norm(x.flatten(1)).relu())).squeeze(), 4, lambda z: z[:, 0]),
    "sigmoid": (lambda m, x: m.one(x.flatten(1)).sigmoid().view(-1), 2, lambda z: z[:, 0].sigmoid()),
    "products": (lambda m, x: 1 - x.permute(0, 2, 3, 1).reshape(-1, 12) @ m.last.weight.T, 2, lambda z: z),
    "convolution": (lambda m, x: m.last(m.convolution(x).relu().mean((2, 3))), 4, lambda z: z),
}
# Most of these act like a plain network on every point that is tried, so only the graph can tell.
OTHERS = {
    "branch": lambda m, x: m.plain(x if x.max() < 1e6 else -x),
    "clamp": lambda m, x: m.plain(x.clamp(max=1e6)),
    "square": lambda m, x: m.plain(x + 1e-12 * x * x),
    "quotient": lambda m, x: m.plain(x / (1 + 1e-12 * x)),
    "floor": lambda m, x: m.plain(torch.div(x, 1e-9, rounding_mode="floor") * 1e-9),
    "half": lambda m, x: m.plain(x + 1e-12 * x.half().float()),
    "skip": lambda m, x: m.last(m.first(x.flatten(1)).relu() + 1e-12 * x.flatten(1)),
    "two layers": lambda m, x: m.plain((x + 100).relu()),
    "batch mean": lambda m, x: m.plain(x - 1e-12 * x.mean(0)),
    "batch product": lambda m, x: m.plain(x) + 1e-12 * m.plain(x * 0).T,
    "batch broadcast": lambda m, x: (z := m.plain(x)) + 1e-12 * z.sum(1),
    "row numbers": lambda m, x: m.plain(x) + 1e-12 * torch.arange(len(x))[:, None],
    "batch size": lambda m, x: m.plain(x / len(x)),
    "batch softmax": lambda m, x: m.plain(x).softmax(0),
    "softmax of one": lambda m, x: m.one(x.flatten(1)).softmax(1),
    "after softmax": lambda m, x: -m.plain(x).softmax(1),
    "batch statistics": lambda m, x: m.last(F.batch_norm(x.flatten(1), None, None, training=True)),
    "dropout": lambda m, x: m.plain(F.dropout(x, 1e-9)),
    "noise": lambda m, x: m.plain(x + 1e-12 * torch.randn(3, 2, 2)),
    "numpy": lambda m, x: m.plain(torch.from_numpy(np.minimum(x.numpy(), 1e6))),
    "data": through_data,
    "view": through_a_view,
    "state": counting,
    "pair": lambda m, x: (m.plain(x), x),
}


@pytest.fixture
def x():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield torch.randn(7, 3, 2, 2)


@pytest.mark.parametrize("name", PLAIN)
def test_plain_models_are_recognised_and_left_alone(name, x):
    body, layers, link = PLAIN[name]
    model = Written(body)
    state, example, seed = copy.deepcopy(model.state_dict()), x.clone(), torch.get_rng_state()
    network = as_plain_network(model, example)
    torch.testing.assert_close((model.state_dict(), example, torch.get_rng_state()), (state, x, seed), rtol=0, atol=0)
    assert [type(layer) for layer in network] == [nn.Flatten, nn.Linear, nn.ReLU, nn.Linear][:layers]
    torch.testing.assert_close(link(network(5 * x.double())), model(5 * x).double(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", OTHERS)
def test_other_models_are_refused_quietly(name, x, capfd):
    model = Written(OTHERS[name])
    model(x[:3].clone())
    assert as_plain_network(model, x) is None
    assert capfd.readouterr() == ("", "")


def test_hooks_count(x):
    model = Written(Written.plain)
    with model.register_forward_hook(lambda _, __, output: output.clamp(max=1e6)):
        assert as_plain_network(model, x) is None
    with model.first.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0]):
        torch.testing.assert_close(as_plain_network(model, x)(x.double()).float(), model(x))


def test_an_export_is_recognised_from_one_row(x):
    layers = nn.Sequential(nn.Flatten(), nn.Linear(12, 5), nn.ReLU(inplace=True))
    model, file = nn.Sequential(nn.BatchNorm2d(3), layers, nn.Dropout(), nn.Linear(5, 2)).eval(), io.BytesIO()
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}]), file)
    file.seek(0)
    loaded = torch.export.load(file).module()
    with torch.inference_mode():
        logits = as_plain_network(loaded, x[:1].clone())(x.double())
    torch.testing.assert_close(logits, model.double()(x.double()), rtol=1e-12, atol=1e-12)


def test_wide_weights_are_read_exactly(x):
    model = nn.Sequential(nn.Linear(20_000, 260), nn.ReLU(), nn.Linear(260, 2)).requires_grad_(False).eval()
    network = as_plain_network(model, torch.randn(2, 20_000))
    for found, given in zip(network.parameters(), model.parameters(), strict=True):
        assert torch.equal(found, given.double())
