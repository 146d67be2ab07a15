"""Weights reach the right layers, or are refused."""

from argparse import Namespace
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from codim.errors import UserError
from codim.models.external.weights import load_weights


def network():
    return nn.Sequential(nn.Linear(4, 9), nn.BatchNorm1d(9), nn.Linear(9, 9), nn.Linear(9, 9), nn.Linear(9, 3))


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def loaded(content, model, folder):
    torch.save(content, folder / "w.pt")
    load_weights(model, folder / "w.pt")
    return model


def assert_same(model, other):
    torch.testing.assert_close(list(model.state_dict().values()), list(other.state_dict().values()), rtol=0, atol=0)


@pytest.mark.parametrize(
    "layout",
    [
        lambda state: dict(reversed(state.items())),
        lambda state: prefixed("_orig_mod.module.", state),
        lambda state: prefixed("net_", state),
        lambda state: prefixed("model/", state),
        lambda state: {name.replace("2.", "2._orig_mod."): value for name, value in state.items()},
        lambda state: {name: value for name, value in state.items() if "num_batches" not in name},
        lambda state: {**state, "epoch": 3},
        lambda state: [state, 3],
        lambda state: {"run": {"model": state, "best": dict(state)}, "rng": torch.get_rng_state()},
        lambda state: {"net": state, "args": Namespace(out=Path("a")), "acc": np.float64(1), "curve": np.ones(2)},
        lambda state: {"state_dict": prefixed("model.", state) | {"criterion.weight": torch.ones(3)}},
        lambda state: {"model": state, "optimizer": {"state": {0: {"exp_avg": torch.ones(9, 4)}}}},
    ],
)
def test_a_checkpoints_layout_does_not_matter(layout, tmp_path):
    trained = network()
    assert_same(loaded(layout(trained.state_dict()), network(), tmp_path), trained)
    assert_same(loaded(layout(trained.state_dict()), nn.Sequential(network()), tmp_path), trained)


def test_safetensors_with_tied_weights(tmp_path):
    trained, fresh = network(), network()
    for model in (trained, fresh):
        model[3].weight = model[2].weight
    safetensors.torch.save_model(trained, tmp_path / "w.safetensors")
    load_weights(fresh, tmp_path / "w.safetensors")
    assert_same(fresh, trained)


def test_layers_with_other_names_are_not_paired_by_their_shapes(tmp_path):
    trained = nn.Sequential(OrderedDict(first=nn.Linear(2, 3), last=nn.Linear(3, 4)))
    with pytest.raises(UserError, match="only by name"):
        loaded(trained.state_dict(), nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4)), tmp_path)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (lambda state: {"model": state, "ema": network().state_dict()}, r"several.*\['model'\], \['ema'\]"),
        (lambda state: prefixed("net.", state) | {"mean": torch.ones(4)}, r"only the file has .*mean"),
        (lambda state: {name: value for name, value in state.items() if name != "4.bias"}, r"network has 4\.bias"),
        (lambda state: state | {"4.bias": torch.ones(5)}, r"file has 4\.bias \(5,\); .* network has 4\.bias \(3,\)"),
    ],
)
def test_a_doubtful_file_is_refused(layout, message, tmp_path):
    with pytest.raises(UserError, match=message):
        loaded(layout(network().state_dict()), network(), tmp_path)
