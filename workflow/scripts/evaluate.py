"""Measure each retraining, and keep a tidy table and the per-point results."""

from contextlib import ExitStack

import pandas as pd

from codim import store
from codim.job import current_job
from codim.trial import NO_NETWORK, trials

with current_job() as job, ExitStack() as stack:
    attacks = {
        name: stack.enter_context(store.open_file(path, "adversarial"))
        for name, path in job.inputs.items()
        if name not in ("dataset", "networks")
    }
    file = stack.enter_context(store.create(job.output, "evaluation", job.provenance(), job.settings["seeds"]))
    tables = []
    for trial in trials(job):
        table = pd.DataFrame(index=[0])  # a diverged retraining leaves one row, which says so
        if not trial.diverged:
            examples = {name: found.get(trial.name, found.get(NO_NETWORK)) for name, found in attacks.items()}
            measured = job.function("measure")(trial, **examples)
            per_point = {"rows": trial.rows, **measured.per_point}
            store.write_arrays(file.create_group(trial.name), per_point, compression="gzip")
            table = measured.table
        shared = {**job.settings["columns"], "status": "ok", **trial.facts}
        tables.append(pd.DataFrame({**shared, **table.reset_index(drop=True)}, index=range(len(table))))
    store.write_table(file, pd.concat(tables))
