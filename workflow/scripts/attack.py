"""Make adversarial examples, one retraining at a time."""

from codim import store
from codim.job import current_job
from codim.trial import trials

with (
    current_job() as job,
    store.create(
        job.output, "adversarial", job.provenance(), job.settings["seeds"], durable=not job.hints["temporary"]
    ) as file,
):
    budgets = job.settings["budgets"]
    for trial in trials(job):
        if not trial.diverged:
            found = job.function("attack")(trial, budgets=budgets)
            store.write_arrays(file.create_group(trial.name), {"epsilon": budgets, "rows": trial.rows, **found})
