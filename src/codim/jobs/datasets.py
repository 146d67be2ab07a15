"""The dataset stage."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from codim.datasets.dataset import Dataset
from codim.jobs.job import Contract, Job, as_numbers


def make_dataset(job: Job) -> Dataset:
    make = Contract.of(job, "make", "dataset function")
    made = make(**job.inputs, **job.hints.get("source", {}))
    if make.users:
        made, planned = check_dataset(make, made), job.hints["test_shape"][1]
        features = math.prod(made.x_test.shape[1:])
        make.require(features == planned, f"give points of the {planned} features declared", made.x_test.shape)
    return made


def check_dataset(make: Contract, made: Any) -> Dataset:
    """Check a user's dataset, and return it with float32 points and int64 labels."""
    make.require(isinstance(made, Dataset), "return a codim.datasets.dataset.Dataset", made)
    arrays: dict[str, Any] = {}
    for split in ("train", "test"):
        x, y = (as_numbers(make, name, getattr(made, name)) for name in (f"x_{split}", f"y_{split}"))
        shapes = f"the shapes {x.shape} and {y.shape}"
        make.require(x.ndim > 1 and y.shape == x.shape[:1], f"give x_{split} as (n, ...) and y_{split} as (n,)", shapes)
        make.require((np.abs(x) <= np.finfo(np.float32).max).all(), f"give finite values in x_{split}")
        make.require((np.isfinite(y) & (y >= 0)).all() and not (y % 1).any(), f"give labels 0, 1, 2… in y_{split}")
        arrays |= {f"x_{split}": x.astype(np.float32), f"y_{split}": y.astype(np.int64)}
    shapes = f"the shapes {arrays['x_train'].shape} and {arrays['x_test'].shape}"
    make.require(arrays["x_train"].shape[1:] == arrays["x_test"].shape[1:], "give all its points one shape", shapes)
    return replace(made, **arrays)
