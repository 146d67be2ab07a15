"""Read and check a user's data."""

from codim.datasets.description import write_dataset
from codim.jobs.job import Job


def main(job: Job) -> None:
    dataset, description = job.function("read")()
    with job.create("dataset", [job.settings["read"]["with"]["seed"]]) as file:
        write_dataset(file, dataset)
        description.write(file)
