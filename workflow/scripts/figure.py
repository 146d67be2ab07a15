"""Gather a figure's table, and draw it."""

import pandas as pd

from codim import store
from codim.job import current_job
from codim.plots.page import read_figure_table, save_figure

with current_job() as job:
    if "summarize" in job.settings:  # its inputs are other figures
        table = job.function("summarize")({name: read_figure_table(pdf) for name, pdf in job.inputs.items()})
    else:
        tables = [store.read_table(path) for path in job.inputs.values()]
        if job.settings["tabulate"]:
            tables.append(job.function("tabulate")())
        table = pd.concat(tables, ignore_index=True)
    save_figure(table, job.function("draw"), job.output, job.settings["notes"], job.hints["digest"])
