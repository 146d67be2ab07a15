"""Gather a study's measurements into its page."""

from codim.jobs.job import Job
from codim.studies.findings import Findings
from codim.studies.report import earlier_files, study_files


def main(job: Job) -> None:
    findings = Findings.read(job.inputs, job.settings["options"])
    name, held = job.settings["name"], job.settings["contents"]
    files = study_files(job.output, name, held, findings, job.hints["digest"], job.inputs.values())
    job.publish(files, earlier_files(job.output.parent))
