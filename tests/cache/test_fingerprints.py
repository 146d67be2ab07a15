"""Objects that compute something else have another fingerprint, and equal ones the same."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

from codim.cache.fingerprints import fingerprint, visible_fingerprint

SCALE = 1
X = np.random.default_rng(0).normal(size=(60, 3))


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


def fitted(estimator):
    return lambda value: estimator.fit(X, X[:, value] > 0)


def with_hook(value):
    (layer := nn.ReLU()).register_forward_hook(lambda _, __, output: value * output)
    return layer


MAKERS = [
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
    with_hook,
    lambda value: Holding({f"key{value}": 0}),
    lambda value: Holding({"a", "b", value}),
    lambda value: Holding(pd.DataFrame({"name": [f"row{value}"]})),
    lambda value: Holding([(held := [[0], [1]]), held[value - 1]]),
    lambda value: torch.fx.symbolic_trace(lambda x: value * x),
    lambda value: make_pipeline(FunctionTransformer(np.sin if value == 1 else np.cos)),
    fitted(RandomForestClassifier(2, random_state=0)),
    fitted(HistGradientBoostingClassifier(max_iter=2, random_state=0)),
    fitted(KNeighborsClassifier()),
    fitted(GridSearchCV(LogisticRegression(), {"tol": [1e-4]}, cv=2)),
    fitted(xgboost.XGBClassifier(n_estimators=2, n_jobs=1)),
    fitted(lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1)),
]


@pytest.mark.parametrize("make", MAKERS)
def test_a_fingerprint_follows_the_value(make):
    first, other, again = (fingerprint(make(value)) for value in (1, 2, 1))
    assert first == again != other


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_module_is_known_by_its_weights():
    from torch.jit._trace import trace  # torch keeps such modules, and no public way to make one

    first, other = (trace(nn.Linear(2, 2), torch.zeros(2)) for _ in range(2))
    assert fingerprint(first) == fingerprint(first) != fingerprint(other)


def test_a_part_that_shows_nothing_leaves_no_fingerprint():
    with closing(sqlite3.connect(":memory:")) as connection:
        assert fingerprint(Holding([connection, 1])) is None
        assert visible_fingerprint(Holding([connection, 1])) != visible_fingerprint(Holding([connection, 2]))


@pytest.mark.slow
def test_another_process_gets_the_same_fingerprints():
    code = "import test_fingerprints as t; print(*(t.fingerprint(make(1)) for make in t.MAKERS))"
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [fingerprint(make(1)) for make in MAKERS]
