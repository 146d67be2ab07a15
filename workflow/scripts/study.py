"""Gather a study's measurements into its page."""

from codim.job import current_job
from codim.report.study import write_study
from codim.store import atomically
from codim.study.findings import Findings
from codim.study.sources import KEY_FILE

with current_job() as job:
    findings = Findings(job.inputs, job.settings["options"])
    write_study(job.output, job.settings["name"], findings, job.hints["digest"])
    with atomically(job.output.with_name(KEY_FILE)) as partial:  # a cut key would lock the study out of its name
        partial.write_text(job.settings["key"] + "\n")
