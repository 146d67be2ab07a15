"""Make a dataset."""

from codim import store
from codim.jobs.datasets import make_dataset
from codim.jobs.job import Job


def main(job: Job) -> None:
    dataset = make_dataset(job)
    seed = job.settings["make"]["with"].get("seed")
    with job.create("dataset", [] if seed is None else [seed]) as file:
        store.write_dataset(file, dataset)
