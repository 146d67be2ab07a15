"""Gather the verdicts and the figures into one page."""

from codim.jobs.job import Job
from codim.papers.report import reproduction_page


def main(job: Job) -> None:
    figures = [{**figure, "pdf": job.inputs[figure["name"]]} for figure in job.settings["figures"]]
    job.publish({job.output: reproduction_page(job.inputs["claims"].with_suffix(".csv"), figures, job.hints["digest"])})
