"""Train a batch of retrainings."""

import torch

from codim import store
from codim.job import current_job
from codim.progress import Progress
from codim.runtime import seeded_torch, select_device
from codim.training.checkpoint import remove_checkpoint
from codim.trial import write_network

with current_job() as job:
    device, seeds = select_device(job.hints["device"]), job.settings["seeds"]
    torch.set_flush_denormal(True)  # before any worker thread starts, so that each inherits it
    dataset = store.read_dataset(job.inputs["dataset"])
    checkpoints = {seed: job.output.with_suffix(f".seed{seed}.checkpoint") for seed in seeds}
    fit, progress = job.function("fit"), Progress("retrainings", len(seeds))
    with store.create(job.output, "model", job.provenance(), seeds) as file:
        file.attrs["device"] = device.type
        for seed in seeds:
            with seeded_torch(seed):
                model = job.function("architecture")().to(device)
            for facts in fit(model, dataset, seed=seed, checkpoint=checkpoints[seed], **job.hints.get("source", {})):
                group = file.create_group(f"seed{seed}{facts.pop('suffix', '')}")
                write_network(group, model, {"seed": seed, **facts})
            progress.advance()
    for checkpoint in checkpoints.values():
        remove_checkpoint(checkpoint)
