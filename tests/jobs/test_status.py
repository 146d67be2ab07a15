"""A job's state from what each scheduler prints, with stand-ins for their commands."""

import os

import pytest

from codim.jobs import status

GONE = "qstat: 7.server Job has finished, use -x or -H to obtain historical job information"
SGE_GONE = "Following jobs do not exist: 7"


@pytest.mark.parametrize(
    ("scheduler", "first", "history", "expected"),
    [
        ("pbs", "    job_state = Q", "", "running"),
        ("pbs", "qstat: cannot connect to server", "", "running"),
        ("pbs", GONE, "job_state = F\nExit_status = 0", "success"),
        ("pbs", GONE, "job_state = F\nExit_status = -29", "failed"),
        ("pbs", GONE, "job_state = F", "failed"),  # deleted in the queue
        ("pbs", "job_state = C\nexit_status = 271", "", "failed"),
        ("pbs", "qstat: Unknown Job Id 7", "PBS is not configured to maintain job history", "success"),
        ("sge", "job_number: 7", "", "running"),
        ("sge", "job_number: 7\nerror reason 1: no such folder", "", "failed"),
        ("sge", SGE_GONE, "failed       37 : qmaster enforced h_rt\nexit_status  137", "failed"),
        ("sge", SGE_GONE, "failed       0\nexit_status  0", "success"),
        *(("lsf", said, "", state) for said, state in (("PEND", "running"), ("DONE", "success"), ("EXIT", "failed"))),
    ],
)
def test_status(scheduler, first, history, expected, tmp_path, monkeypatch):
    for name in ("qstat", "qacct", "bjobs"):
        (tmp_path / name).write_text(
            f'#!/bin/sh\ncase "$0 $*" in *qacct*|*" -x "*) echo "{history}";; *) echo "{first}";; esac'
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert getattr(status, scheduler)("7") == expected
