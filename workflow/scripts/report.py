"""Gather the verdicts and the figures into one page."""

from codim.jobs.job import Job
from codim.papers.report import reproduction_page


def main(job: Job) -> None:
    figures = [{**figure, "pdf": job.inputs[figure["name"]]} for figure in job.settings["figures"]]
    claims, checks = (job.inputs[name].with_suffix(".csv") for name in ("claims", "checks"))
    job.publish({job.output: reproduction_page(claims, checks, figures, job.hints["digest"])})
