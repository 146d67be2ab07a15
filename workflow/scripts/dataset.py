"""Make a dataset."""

from codim.datasets.description import write_dataset
from codim.jobs.datasets import make_dataset
from codim.jobs.job import Job


def main(job: Job) -> None:
    dataset = make_dataset(job)
    seed = job.settings["make"]["with"].get("seed")
    with job.create("dataset", [] if seed is None else [seed]) as file:
        write_dataset(file, dataset)
