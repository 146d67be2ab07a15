"""One trained network with the test points that it is judged on, and 1-NN beside it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from codim.cache import store
from codim.datasets.dataset import Dataset
from codim.datasets.description import read_dataset
from codim.jobs.job import Job
from codim.models.classifier import Classifier
from codim.models.nearest_neighbor import NearestNeighbor
from codim.models.problem import as_classifier
from codim.progress import Progress
from codim.runtime import select_device

NO_NETWORK = "data"  # the name of the lone trial of a job that needs no network


@dataclass(frozen=True)
class Trial:
    """One trained network with the test points that it is judged on. The workflow gives one to each attack and measure.

    Attributes:
        model, seed: The torch module, and the seed that it was trained with.
        x, y: The test points (n, ...) and their labels (n,).
        dataset, rows: The whole `Dataset`, and the indices of those points in its test set.
        sample: How many test points were drawn, or None for all. A smaller sample is part of every larger one.
        facts: A dict about the network's training, with its `seed` and `status`.
        classifiers: The network, as "network", and the job's `others`, such as 1-NN or a user's model, by name.
    """

    dataset: Dataset
    network: nn.Module | None = None
    sample: int | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    name: str = NO_NETWORK
    others: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def classifiers(self) -> dict[str, Classifier]:
        """The classifiers by name. The stored one is `network`."""
        named = {"network": self.network, **self.others}
        return {name: as_classifier(model) for name, model in named.items() if model is not None}

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        return np.sort(np.random.default_rng(0).permutation(len(self.dataset.y_test))[: self.sample])

    @cached_property
    def x(self) -> NDArray[np.float32]:
        return self.dataset.x_test[self.rows]

    @cached_property
    def y(self) -> NDArray[np.int64]:
        return self.dataset.y_test[self.rows]

    @property
    def model(self) -> nn.Module:
        if self.network is None:
            raise ValueError("this trial has no network")
        return self.network

    @property
    def seed(self) -> int:
        return int(self.facts.get("seed", 0))

    @property
    def diverged(self) -> bool:
        return self.facts.get("status") == "diverged"


def trials(job: Job) -> Iterator[Trial]:
    """A trial for each network in the job's input that has one of its seeds, one at a time."""
    dataset, sample = read_dataset(job.inputs["dataset"]), job.settings.get("sample")
    others = {name: job.function("classifiers", name)(dataset) for name in job.settings["classifiers"]}
    if "networks" not in job.inputs:
        yield Trial(dataset, sample=sample, others=others)
        return
    device = select_device(job.hints["device"])
    torch.set_flush_denormal(True)
    with store.open_file(job.inputs["networks"], "model") as file:
        groups = {name: group for name, group in file.items() if group.attrs["seed"] in job.settings["seeds"]}
        progress = Progress("networks", len(groups))
        for name, group in groups.items():
            model = job.function("architecture")()
            weights = store.read_arrays(group["weights"])
            model.load_state_dict({key: torch.from_numpy(value) for key, value in weights.items()})
            yield Trial(dataset, model.to(device), sample, dict(group.attrs), name, others)
            progress.advance()


def nearest_neighbor(dataset: Dataset) -> NearestNeighbor:
    return NearestNeighbor(dataset.x_train, dataset.y_train)
