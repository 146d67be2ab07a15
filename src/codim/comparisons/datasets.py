"""A comparison's data: one of our manifolds or the user's, with noise."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from codim.datasets.dataset import Dataset
from codim.geometry.manifolds import Manifold, Planes
from codim.jobs.datasets import check_dataset
from codim.jobs.job import Contract


def sample(manifold: Callable[[], Manifold], samples: int, noise: float, seed: int = 0) -> Dataset:
    """Draw `samples` uniform points of each class, for training and again for testing."""
    shape, rng = manifold(), np.random.default_rng(seed)
    return _add_noise(Dataset(*shape.sample(samples, rng), *shape.sample(samples, rng)), noise, seed)


def grid(planes: Callable[[], Planes], cover: float, noise: float) -> Dataset:
    return _add_noise(Dataset(*planes().grid(cover), *planes().cell_centres(cover)), noise)


def own_manifold(function: partial[Any], name: str, features: int, classes: int, noise: float) -> Dataset:
    """The dataset from a user's `function`, checked, and filled with zeros up to so many `features`."""
    contract = Contract("manifold", name, function)
    if not isinstance(made := contract(), Dataset):
        contract.require(isinstance(made, tuple) and len(made) == 2, "return a Dataset, or a pair (x, y)", made)
        contract.require("seed" in function.keywords, "take a seed if it returns (x, y), to draw the test points too")
        made = Dataset(*made, *contract(seed=1))
    data = check_dataset(contract, made)
    shape, labels = data.x_train.shape, np.unique(data.y_train).tolist()
    contract.require(
        len(shape) == 2 and shape[1] <= features, f"give up to dimension + codim = {features} coordinates", shape
    )
    all_classes = labels == list(range(classes)) and len(data.y_test) and data.y_test.max() < classes
    found = f"the training labels {labels} and the test labels {np.unique(data.y_test).tolist()}"
    contract.require(all_classes, f"label its points 0 to {classes - 1}, since classes is {classes}", found)
    contract.require(not np.array_equal(data.x_train, data.x_test), "give test points other than its training points")
    if extra := features - shape[1]:
        contract.require(
            data.bounds is None and data.fixed is None, f"give all {features} coordinates if it limits them"
        )
        x_train, x_test = (np.pad(x, [(0, 0), (0, extra)]) for x in (data.x_train, data.x_test))
        data = replace(data, x_train=x_train, x_test=x_test)
    return _add_noise(data, noise)


def _add_noise(data: Dataset, noise: float, seed: int = 0) -> Dataset:
    """Add normal noise to every coordinate. It has its own stream, so all its levels share their clean points."""
    if not noise:
        return data
    rng = np.random.default_rng([seed, 1])
    moved = (x + np.float32(noise) * rng.standard_normal(x.shape, np.float32) for x in (data.x_train, data.x_test))
    x_train, x_test = (x if data.bounds is None else x.clip(*data.bounds).astype(np.float32) for x in moved)
    return replace(data, x_train=x_train, x_test=x_test)
