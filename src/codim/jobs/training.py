"""The training stage."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch import nn

from codim.cache import store
from codim.datasets.dataset import Dataset
from codim.datasets.description import read_dataset
from codim.jobs.job import Contract, Job, Unsaved, as_numbers
from codim.models.classifier import Network
from codim.points import as_array
from codim.progress import Progress
from codim.runtime import seeded_torch, select_device
from codim.training.checkpoint import remove_checkpoint
from codim.training.loop import training_status

_STATUSES = "ok", "collapsed", "diverged"


def train_batch(job: Job) -> None:
    """Write a group for each state that each retraining keeps. Their checkpoints stay until all are done."""
    device, seeds = select_device(job.hints["device"]), job.settings["seeds"]
    torch.set_flush_denormal(True)  # before any worker thread starts, so that each inherits it
    dataset = read_dataset(job.inputs["dataset"])
    checkpoints = {seed: job.output.with_suffix(f".seed{seed}.checkpoint") for seed in seeds}
    build, fit = Contract.of(job, "architecture", "architecture"), Contract.of(job, "fit", "training method")
    progress = Progress("retrainings", len(seeds))
    try:
        with job.create("model", seeds) as file:
            file.attrs["device"] = device.type
            for seed in seeds:
                with seeded_torch(seed, device):
                    model = _build_model(build, dataset).to(device)
                    for facts in _states(fit, model, dataset, seed, checkpoints[seed]):
                        name = f"seed{seed}{facts.pop('suffix', '')}"
                        fit.require(name not in file and "/" not in name, "give each state its own suffix, without /")
                        fit.require_kept(job.settings["columns"], facts)
                        _check_reloads(build, fit, model)
                        write_network(file.create_group(name), model, {"seed": seed, **facts})
                progress.advance()
    except Unsaved:
        _remove(checkpoints.values())  # other code or files made them
        raise
    _remove(checkpoints.values())


def _remove(checkpoints: Iterable[Path]) -> None:
    for checkpoint in checkpoints:
        remove_checkpoint(checkpoint)


def _build_model(build: Contract, dataset: Dataset) -> nn.Module:
    model: nn.Module = build()
    build.require(isinstance(model, nn.Module), "return a torch.nn.Module", model)
    if build.users:
        points, classes = dataset.x_test[:2], 1 + max(y.max(initial=0) for y in (dataset.y_train, dataset.y_test))
        duty = f"map points of the shape {points.shape} to a score for each of {classes} classes"
        try:
            scores = Network(model).scores(points)
        except (RuntimeError, TypeError, ValueError) as error:
            raise build.broken(duty, str(error)) from None
        build.require(scores.shape[1] >= classes, duty, f"scores for {scores.shape[1]}")
    return model


def _states(fit: Contract, model: nn.Module, dataset: Dataset, seed: int, checkpoint: Path) -> Iterator[dict[str, Any]]:
    """The facts of each state of `model` that `fit` keeps, with a `status` whether it gave one or not."""
    parameters = fit.signature.parameters.values()
    resumes = any(each.name == "checkpoint" or each.kind is each.VAR_KEYWORD for each in parameters)
    resuming = {"checkpoint": checkpoint} if resumes else {}
    given = fit(model, dataset, seed=seed, **resuming)
    if given is None:
        given = {}
    duty, count = 'train the model in place, and return or yield a dict of facts, such as {"losses": losses}', 0
    with fit.running():
        for facts in given if isinstance(given, Iterator | list) else [given]:
            fit.require(isinstance(facts, Mapping), duty, given if isinstance(given, list) else facts)
            facts, count = {name: _fact(fit, name, value) for name, value in facts.items()}, count + 1
            if "status" not in facts or not all(value.isfinite().all() for value in model.parameters()):
                judged = training_status(model, dataset)
                facts = judged | facts | {"status": judged["status"]}
            fit.require(str(facts["status"]) in _STATUSES, f"give one of {_STATUSES} as status", str(facts["status"]))
            yield facts
    fit.require(count, duty, "none")


def _fact(fit: Contract, name: Any, value: Any) -> Any:
    named = isinstance(name, str) and name.strip(".") and "/" not in name and name not in ("weights", "seed")
    fit.require(named, "name its facts with text other than weights and seed, and without /", repr(name))
    if isinstance(value, str):
        return value
    array = as_numbers(fit, f"the fact {name}", value)
    return array if array.ndim else array.item()


def _check_reloads(build: Contract, fit: Contract, model: nn.Module) -> None:
    """Check that later stages can build the architecture again, and load the weights into it."""
    if not (build.users or fit.users):
        return
    state = model.state_dict()
    build.require(all(isinstance(value, torch.Tensor) for value in state.values()), "keep only tensors in its state")
    try:
        with seeded_torch(0):
            build().load_state_dict(state)
    except RuntimeError as error:
        fault = " ".join(str(error).split())
        if fit.users:
            raise fit.broken(f"leave the layers as {build.name} builds them", fault) from None
        raise build.broken("build the same layers each time", fault) from None


def write_network(group: h5py.Group, model: nn.Module, facts: dict[str, Any]) -> None:
    """Store a network. Numbers and text in `facts` become attributes, and the others (such as the losses) arrays.

    16-bit weights are stored as float32, which holds them exactly.
    """
    weights = {name: as_array(value) for name, value in model.state_dict().items()}
    store.write_arrays(group.create_group("weights"), weights)
    store.write_arrays(group, {name: value for name, value in facts.items() if np.ndim(value)})
    group.attrs.update({name: value for name, value in facts.items() if not np.ndim(value)})
