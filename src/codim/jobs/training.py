"""The training stage."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import nn

from codim import store
from codim.jobs.job import Job, Unsaved
from codim.progress import Progress
from codim.runtime import seeded_torch, select_device
from codim.training.checkpoint import remove_checkpoint


def train_batch(job: Job) -> None:
    """A group for each state that each retraining keeps. Their checkpoints stay until all are done."""
    device, seeds = select_device(job.hints["device"]), job.settings["seeds"]
    torch.set_flush_denormal(True)  # before any worker thread starts, so that each inherits it
    dataset = store.read_dataset(job.inputs["dataset"])
    checkpoints = {seed: job.output.with_suffix(f".seed{seed}.checkpoint") for seed in seeds}
    fit, progress = job.function("fit"), Progress("retrainings", len(seeds))
    try:
        with job.create("model", seeds) as file:
            file.attrs["device"] = device.type
            for seed in seeds:
                with seeded_torch(seed):
                    model = job.function("architecture")().to(device)
                for facts in fit(model, dataset, seed=seed, checkpoint=checkpoints[seed]):
                    group = file.create_group(f"seed{seed}{facts.pop('suffix', '')}")
                    write_network(group, model, {"seed": seed, **facts})
                progress.advance()
    except Unsaved:
        _remove(checkpoints.values())  # other code or files made them
        raise
    _remove(checkpoints.values())


def _remove(checkpoints: Iterable[Path]) -> None:
    for checkpoint in checkpoints:
        remove_checkpoint(checkpoint)


def write_network(group: h5py.Group, model: nn.Module, facts: dict[str, Any]) -> None:
    """Numbers and text in `facts` become attributes, and lists (such as the losses) arrays."""
    weights = {name: value.cpu().numpy() for name, value in model.state_dict().items()}
    store.write_arrays(group.create_group("weights"), weights)
    store.write_arrays(group, {name: value for name, value in facts.items() if isinstance(value, list)})
    group.attrs.update({name: value for name, value in facts.items() if not isinstance(value, list)})
