"""Make adversarial examples, one retraining at a time."""

from codim.cache import store
from codim.jobs.attacking import examples_of
from codim.jobs.job import Job
from codim.jobs.trial import trials


def main(job: Job) -> None:
    with job.create("adversarial", job.settings["seeds"]) as file:
        for trial in trials(job):
            if not trial.diverged:
                store.write_arrays(file.create_group(trial.name), examples_of(job, trial))
