"""What concerns a GPU, as far as it can be checked without one."""

from functools import partial
from unittest.mock import MagicMock

import pytest
import torch
from torch import nn

import codim
from codim.errors import UserError
from codim.geometry.threat import Threat
from codim.models.classifier import Network
from codim.papers.spheres.networks import QuadraticNetwork, relu_network
from codim.papers.spheres.training import sigmoid_cross_entropy
from codim.runtime import restored_switches, select_device, true_float32
from codim.training.learners import Graphed
from codim.training.loop import is_replayable

SWITCHES = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul


def precisions():
    return [each.fp32_precision for each in SWITCHES]


@pytest.fixture
def _restored():
    with restored_switches():
        yield


@pytest.mark.usefixtures("_restored")
@pytest.mark.parametrize("newer_switch", [False, True])
def test_tf32_is_off_while_a_model_is_judged(newer_switch, monkeypatch):
    if newer_switch:
        torch.backends.cuda.matmul.fp32_precision = "tf32"
    else:
        torch.set_float32_matmul_precision("high")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    before, seen, model = precisions(), [], nn.Linear(2, 2)
    model.register_forward_hook(lambda *_: seen.append([*precisions(), torch.backends.cudnn.allow_tf32]))
    codim.predict(model, torch.ones(3, 2))
    assert seen[-1] == ["ieee", "ieee", "ieee", False]
    with pytest.raises(KeyError), true_float32(cuda=True):
        raise KeyError
    assert precisions() == before
    assert newer_switch or torch.get_float32_matmul_precision() == "high"


@pytest.mark.usefixtures("_restored")
def test_switches_that_inherited_still_inherit_afterwards():
    torch.backends.fp32_precision = "tf32"
    with true_float32(cuda=True):
        assert precisions() == ["ieee"] * 3
    assert precisions() == ["tf32"] * 3
    torch.backends.fp32_precision = "ieee"
    assert precisions() == ["ieee"] * 3


@pytest.mark.usefixtures("_restored")
def test_the_newer_switch_costs_no_proof():
    torch.backends.fp32_precision = "ieee"
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Softmax(1)), torch.ones(1, 2)
    assert codim.exact_radius(model, x, codim.predict(model, x)).lower > 0


def test_a_graph_is_captured_on_the_models_own_card(monkeypatch):
    cuda, card = MagicMock(), torch.device("cuda:3")
    monkeypatch.setattr(torch, "cuda", cuda)
    step = Graphed(lambda _: cuda.step(), card)
    for _ in range(3):
        step(torch.zeros(1))
    calls = [name for name, *_ in cuda.mock_calls if name.startswith(("device().", "step", "CUDAGraph()."))]
    assert calls[-4:] == ["device().__enter__", "step", "CUDAGraph().replay", "device().__exit__"]
    assert cuda.Stream.call_args.args == cuda.device.call_args.args == (card,)


def test_auto_skips_a_card_that_torch_cannot_run_on(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nadvice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)
    assert select_device("auto").type == "cpu"
    with pytest.raises(UserError, match=r"cannot run on this GPU \(CUDA error: no kernel image is available\)"):
        select_device("cuda")


def test_only_our_own_code_is_captured_as_a_graph():
    def replayable(model, loss=None, adversary=None, **limits):
        network, x = Network(model), torch.zeros(2, 4)
        return is_replayable(
            network, x, loss, adversary and adversary.against(network, x, Threat.around(x, 2, **limits))
        )

    class Users(nn.Linear):
        pass

    hooked, shallow = codim.shallow_network(4), codim.shallow_network(4)
    hooked[1].register_forward_hook(lambda *_: None)
    assert replayable(shallow, adversary=codim.Adversary())
    assert replayable(relu_network(4, 3), sigmoid_cross_entropy)
    assert replayable(QuadraticNetwork(4, 3), partial(sigmoid_cross_entropy))
    assert is_replayable(Network(codim.madry_network()), torch.zeros(2, 1, 28, 28), None, None)
    assert not any(map(replayable, (hooked, Users(4, 2), nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()))))
    assert not replayable(shallow, lambda model, x, y, _: model(x).sum())
    assert not replayable(shallow, adversary=codim.Adversary(backend="cleverhans"))
    assert not replayable(shallow, adversary=codim.Adversary(), fixed=[0])
