"""Gather a study's measurements into its page."""

from codim.jobs.job import Job
from codim.studies.findings import Findings
from codim.studies.report import optional_files, study_files


def main(job: Job) -> None:
    findings, name, key = Findings(job.inputs, job.settings["options"]), job.settings["name"], job.settings["key"]
    job.publish(study_files(job.output, name, key, findings, job.hints["digest"]), optional_files(job.output.parent))
