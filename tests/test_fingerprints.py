"""Objects that compute something else have another fingerprint, and equal ones the same."""

import sys
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from codim.fingerprints import fingerprint

SCALE = 1


@dataclass
class Options:
    value: int


class Holding(nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = held


def closing_over(value):
    class Closed(nn.Module):
        def forward(self, x):
            return value * x

    return Closed()


def through_a_global(value):
    sys.modules[__name__].SCALE = value
    return lambda x: SCALE * x


@pytest.mark.parametrize(
    "make",
    [
        lambda value: Holding(torch.full((2,), value, dtype=torch.bfloat16)),
        lambda value: Holding({"weights": [np.full(3, value)]}),
        lambda value: Holding(SimpleNamespace(value=value)),
        lambda value: Holding(Options(value)),
        lambda value: Holding(f"activation{value}"),
        lambda value: nn.CrossEntropyLoss(label_smoothing=value / 10),
        lambda value: partial(torch.add, other=value),
        lambda value: lambda x, scale=value: scale * x,
        closing_over,
        through_a_global,
    ],
)
def test_a_fingerprint_follows_the_value(make):
    first, other, again = (fingerprint(make(value)) for value in (1, 2, 1))
    assert first == again != other
