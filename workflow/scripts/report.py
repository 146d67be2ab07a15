"""Gather the verdicts and the figures into one page."""

from codim.job import current_job
from codim.report.reproduction import write_reproduction

with current_job() as job:
    figures = [{**figure, "pdf": job.inputs[figure["name"]]} for figure in job.settings["figures"]]
    write_reproduction(job.output, job.inputs["claims"].with_suffix(".csv"), figures, job.hints["digest"])
