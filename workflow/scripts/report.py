"""Gather the verdicts and the figures into one page."""

from codim.jobs.job import Job
from codim.papers.report import reproduction_page
from codim.provenance import provenance


def main(job: Job) -> None:
    page = {name: job.hints[name] for name in ("digest", "footnotes")}
    page["provenance"] = provenance(job.hints["config"], job.inputs.values())
    job.publish({job.output: reproduction_page(job.output.parent, job.settings["figures"], **page)})
