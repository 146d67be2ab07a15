"""Exempt codim's jobs, and no others, from the reruns that Snakemake's own records trigger.

Their digests already cover their settings, code and inputs. The records also hold what must not count, such as the
path of a conda environment. Snakemake can turn its triggers off only for a whole workflow, a user's rules included.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from snakemake.persistence import PersistenceBase

_CHECKS = "params_changed", "input_changed", "code_changed", "software_stack_changed"


@cache
def rerun_by_digest(command: str) -> None:
    """Have Snakemake find no change in the jobs whose rule has this shell `command`, under any name."""

    def exempting(check: Callable[..., Any]) -> Callable[..., Any]:
        def changed(records: PersistenceBase, job: Any, file: str | None = None) -> Any:
            return () if job.rule.shellcmd == command else check(records, job, file)

        return changed

    for name in _CHECKS:
        setattr(PersistenceBase, name, exempting(getattr(PersistenceBase, name)))
