"""Read and check a user's data."""

from codim import store
from codim.job import current_job

with current_job() as job:
    dataset, description = job.function("read")()
    with store.create(job.output, "dataset", job.provenance(), [job.settings["read"]["with"]["seed"]]) as file:
        store.write_dataset(file, dataset)
        description.write(file)
