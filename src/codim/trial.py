"""One trained network with the test points that it is judged on: what attacks and measures are given."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from codim import store
from codim.datasets.dataset import Dataset
from codim.job import Job
from codim.progress import Progress
from codim.runtime import select_device

NO_NETWORK = "data"  # the name of the lone trial of a job that needs no network


@dataclass(frozen=True)
class Trial:
    """With `sample`, that many test points are drawn. A smaller sample is part of every larger one."""

    dataset: Dataset
    network: nn.Module | None = None
    sample: int | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # the retraining's `seed`, its `status` and so on
    name: str = NO_NETWORK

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


def write_network(group: h5py.Group, model: nn.Module, facts: dict[str, Any]) -> None:
    """Numbers and text in `facts` become attributes, and lists (such as the losses) arrays."""
    weights = {name: value.cpu().numpy() for name, value in model.state_dict().items()}
    store.write_arrays(group.create_group("weights"), weights)
    store.write_arrays(group, {name: value for name, value in facts.items() if isinstance(value, list)})
    group.attrs.update({name: value for name, value in facts.items() if not isinstance(value, list)})


def trials(job: Job) -> Iterator[Trial]:
    """A trial for each network in the job's input, one at a time."""
    dataset, sample = store.read_dataset(job.inputs["dataset"]), job.settings.get("sample")
    if "networks" not in job.inputs:
        yield Trial(dataset, sample=sample)
        return
    device = select_device(job.hints["device"])
    torch.set_flush_denormal(True)
    with store.open_file(job.inputs["networks"], "model") as file:
        progress = Progress("networks", len(file))
        for name, group in file.items():
            model = job.function("architecture")()
            weights = store.read_arrays(group["weights"])
            model.load_state_dict({key: torch.from_numpy(value) for key, value in weights.items()})
            yield Trial(dataset, model.to(device), sample, dict(group.attrs), name)
            progress.advance()
