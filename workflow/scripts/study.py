"""Gather a study's measurements into its page."""

from codim.job import current_job
from codim.report.study import write_study
from codim.study.findings import Findings
from codim.study.sources import KEY_FILE

with current_job() as job:
    findings = Findings(job.inputs, job.settings["options"])
    write_study(job.output, job.settings["name"], findings, job.hints["digest"])
    job.output.with_name(KEY_FILE).write_text(job.settings["key"] + "\n")
