"""The evaluation stage."""

from contextlib import ExitStack

import pandas as pd

from codim import store
from codim.jobs.job import Job
from codim.jobs.trial import NO_NETWORK, trials


def evaluate_batch(job: Job) -> None:
    """Measure each trial. Each further input, an attack or an evaluation, gives the measure that trial's arrays."""
    with ExitStack() as stack:
        earlier = {
            name: stack.enter_context(store.open_file(job.inputs[name], kind))
            for name, kind in job.settings["reads"].items()
        }
        file, tables = stack.enter_context(job.create("evaluation", job.settings["seeds"])), []
        for trial in trials(job):
            table = pd.DataFrame(index=[0])  # a diverged retraining leaves one row, which says so
            shared = {**job.settings["columns"], "status": "ok", **trial.facts}
            if not trial.diverged:
                arrays = {name: found.get(trial.name, found.get(NO_NETWORK)) for name, found in earlier.items()}
                measured, group = job.function("measure")(trial, **arrays), file.create_group(trial.name)
                store.write_arrays(group, {"rows": trial.rows, **measured.per_point}, compression="gzip")
                group.attrs["model"], table = shared.get("model") or "", measured.table
            tables.append(pd.DataFrame({**shared, **table.reset_index(drop=True)}, index=range(len(table))))
        store.write_table(file, pd.concat(tables))
