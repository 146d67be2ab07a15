"""The rules' directives, looked up in the catalogue by the name of the file that Snakemake is asked for."""

import json
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from snakemake.exceptions import WorkflowError
from snakemake.io import ancient

from codim.errors import UserError
from codim.files import Ledger, atomically
from codim.imports import digest_of
from codim.plan.artifact import Artifact, Published
from codim.plan.catalogue import Catalogue

# A folder that is always newer than the figures. A file would not do: Snakemake goes by its checksum.
NOW = Path(".snakemake/now")
_DESCRIPTIONS = Path(".snakemake/jobs")
_SECONDS_TO_KEEP = 30 * 24 * 3600  # longer than any run that may still need one
_RULES = {"report": "page"}


@dataclass(frozen=True)
class WorkflowRun:
    """One run of Snakemake.

    `forced` gives the rules and files of `--forcerun`. Only the `main` process decides what has to run.
    """

    catalogue: Catalogue
    forced: Callable[[], Collection[object]]
    dry: Callable[[], bool]
    bundled: bool
    main: bool

    def __post_init__(self) -> None:
        NOW.mkdir(parents=True, exist_ok=True)
        if self.main:
            NOW.touch()
            for path in _DESCRIPTIONS.glob("*"):
                with suppress(FileNotFoundError):  # another run may be clearing it too
                    if path.stat().st_mtime < time.time() - _SECONDS_TO_KEEP:
                        path.unlink()

    def as_input(self, made: Artifact) -> str:
        """A file as an input. Its name fixes the contents, so its age counts only after a forced job."""
        renewed = self.forced() and any(map(self._is_forced, made.lineage()))
        return made.path if renewed and made.stage != "dataset" else ancient(made.path)

    def unused(self, wildcards: Any) -> str:
        with _exit_on_user_error():
            return json.dumps([str(path) for path in self.catalogue.unused()])

    def _is_forced(self, made: Artifact) -> bool:
        rule = "attack_large" if made.temporary else _RULES.get(made.stage, made.stage)
        return made.stage != "dataset" and any(
            name == made.path or name.endswith(rule) for name in map(str, self.forced())
        )


class Stage:
    def __init__(self, run: WorkflowRun, stage: str) -> None:
        self.run, self.stage = run, stage
        self.group = self._group if run.bundled else None  # locally, groups would only clutter and slow a dry run

    def inputs(self, *stages: str) -> Callable[[Any], list[str]]:
        """The job's inputs that these stages make."""

        def paths(wildcards: Any) -> list[str]:
            job = self._artifact(wildcards)
            # Below a job that runs, Snakemake looks no further than an ancient input, even at a missing output.
            due = job.stage == "evaluate" and not Path(job.path).exists()
            if isinstance(job, Published):
                due = not job.current
            chosen = [made for made in job.inputs.values() if made.stage in stages]
            return [made.path if due else self.run.as_input(made) for made in chosen]

        return paths

    def outdated(self, wildcards: Any) -> str:
        """An input that is newer than a fixed-name output exactly when that was made from another digest."""
        published = self._artifact(wildcards)
        assert isinstance(published, Published)
        ledger = Ledger(Path(published.path))
        with _exit_on_user_error():
            ledger.check(published.paths)
        if ledger.digest == published.digest:
            return ancient(str(NOW))
        for path in published.paths:
            if path.exists() and path.stat().st_mtime >= NOW.stat().st_mtime:  # another machine's clock wrote it
                os.utime(path, (time.time(), NOW.stat().st_mtime - 2))
        return str(NOW)

    def job(self, wildcards: Any) -> str:
        """A file with the job's description. In the command, that would bury a failed job's message."""
        description = self._artifact(wildcards).description
        path = _DESCRIPTIONS / f"{wildcards.name}.{digest_of([description])}.json"
        if not self.run.dry():
            own = path.with_name(uuid4().hex)  # another node or run may be writing the same one
            with _exit_on_user_error(), atomically(own, durable=False) as partial:
                partial.write_text(description)
            own.replace(path)
        return str(path)

    def caption(self, wildcards: Any) -> str:
        return getattr(self._artifact(wildcards), "caption", "")

    def threads(self, wildcards: Any) -> int:
        return self._artifact(wildcards).cost.threads

    def mem_mb(self, wildcards: Any, attempt: int) -> int:
        return attempt * self._artifact(wildcards).cost.mem_mb

    def runtime(self, wildcards: Any, attempt: int) -> int:
        return attempt * self._artifact(wildcards).cost.minutes

    def gpu(self, wildcards: Any) -> int:
        return int(self._artifact(wildcards).cost.device != "cpu")

    def _group(self, wildcards: Any) -> str | None:
        # An attack shares a submission with its evaluation, which frees a temporary file at once.
        if self.stage == "train":
            return "short_train" if self._artifact(wildcards).short else None
        return "short_score" if self._artifact(wildcards).short else "score"

    def _artifact(self, wildcards: Any) -> Artifact:
        with _exit_on_user_error():
            made = self.run.catalogue.find(self.stage, wildcards.name)
        if made is None:
            figures = ", ".join(self.run.catalogue.figures)
            raise WorkflowError(f"{wildcards.name} is not part of this config. The figures are {figures}.")
        return made


@contextmanager
def _exit_on_user_error() -> Iterator[None]:
    """Stop with the message alone. Snakemake would bury it, or pass over it where the file exists."""
    try:
        yield
    except UserError as error:
        raise SystemExit(f"Error: {error}") from None
