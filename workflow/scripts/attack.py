"""Make adversarial examples, one retraining at a time."""

from codim import store
from codim.jobs.job import Job
from codim.jobs.trial import trials


def main(job: Job) -> None:
    budgets = job.settings["budgets"]
    with job.create("adversarial", job.settings["seeds"]) as file:
        for trial in trials(job):
            if not trial.diverged:
                found = job.function("attack")(trial, budgets=budgets)
                store.write_arrays(file.create_group(trial.name), {"epsilon": budgets, "rows": trial.rows, **found})
