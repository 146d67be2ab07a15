"""Make a dataset."""

from codim import store
from codim.job import current_job

with current_job() as job:
    dataset = job.function("make")(**job.inputs, **job.hints.get("source", {}))
    seed = job.settings["make"]["with"].get("seed")
    with store.create(job.output, "dataset", job.provenance(), [] if seed is None else [seed]) as file:
        store.write_dataset(file, dataset)
