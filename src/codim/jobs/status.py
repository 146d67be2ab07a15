"""`python -m codim.jobs.status pbs|sge|lsf JOB` prints running, success or failed, for Snakemake's generic executor.

A job that the scheduler has forgotten counts as a success: Snakemake then looks for its outputs, and retries it if
they are missing. A scheduler that does not answer says nothing about the job, so that counts as running.
"""

import re
import subprocess
import sys


def pbs(job: str) -> str:
    said = _ask("qstat", "-f", job)
    if re.search("has finished|Unknown Job", said, re.IGNORECASE):
        said = _ask("qstat", "-f", "-x", job)  # its history, where the site keeps one
        if "job_state" not in said:
            return "success"
    if not re.search(r"job_state = [FC]\b", said):
        return "running"
    return "success" if re.search(r"exit_status = 0\b", said, re.IGNORECASE) else "failed"


def sge(job: str) -> str:
    said = _ask("qstat", "-j", job)
    if "not exist" not in said:
        return "failed" if "error reason" in said else "running"
    return "failed" if re.search(r"^(failed|exit_status) +[1-9]", _ask("qacct", "-j", job), re.MULTILINE) else "success"


def lsf(job: str) -> str:
    said = _ask("bjobs", "-noheader", "-o", "stat", job)
    if re.search("EXIT|ZOMBI", said):
        return "failed"
    return "success" if re.search("DONE|not found", said) else "running"


def _ask(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout


if __name__ == "__main__":
    print({"pbs": pbs, "sge": sge, "lsf": lsf}[sys.argv[1]](sys.argv[2]))
