"""Write the verdicts, or the answers to our own checks, as a LaTeX table."""

import json

from codim.jobs.job import Job
from codim.papers.report import verdict_table
from codim.plots.page import read_figure_table
from codim.provenance import provenance


def main(job: Job) -> None:
    record = json.dumps(provenance(job.hints["config"], job.inputs.values()))
    job.publish({job.output: verdict_table(read_figure_table(job.inputs["table"]), [record]).encode()})
