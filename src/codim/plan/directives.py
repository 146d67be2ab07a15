"""What the rules tell Snakemake: each job's directives, its conda environment, and when it reruns."""

import json
import os
import shlex
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from uuid import uuid4

import yaml
from filelock import FileLock
from packaging.requirements import Requirement
from snakemake.exceptions import WorkflowError
from snakemake.io import ancient
from snakemake.persistence import PersistenceBase

import codim
from codim.cache.digests import digest_of
from codim.cache.files import Ledger, atomically, sha256_of
from codim.errors import UserError
from codim.locations import project_root
from codim.plan.artifact import Artifact, Published
from codim.plan.catalogue import Catalogue

# Exempt codim's jobs, and no others, from the reruns that Snakemake's own records trigger.
#
# Their digests already cover their settings, code and inputs. The records also hold what must not count, such as the
# path of a conda environment. Snakemake can turn its triggers off only for a whole workflow, a user's rules included.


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


_ENVS = project_root() / "workflow" / "envs"
_EXTRAS = "sklearn", "trees", "onnx"  # for the models of a study


def environment_file(folder: Path = Path(".snakemake/envs")) -> str:
    """workflow/envs/codim.yaml, with codim's libraries in place of the checkout.

    Snakemake copies the file before conda reads it, so it can hold no relative path. It builds a new environment only
    when the file's text changes, so the text holds the checksum of the pins.
    """
    pins = project_root() / "constraints.txt"
    environment = yaml.safe_load((_ENVS / "codim.yaml").read_text(encoding="utf-8"))
    environment["dependencies"][-1] = {"pip": [f"--constraint {pins.as_uri()}", *_libraries()]}
    text = f"# pins: {sha256_of(pins)}\n{yaml.safe_dump(environment)}"
    path = folder.absolute() / f"codim-{digest_of(text)}.yaml"
    with FileLock(path.with_suffix(".lock")):  # two runs may start at once
        if not path.exists():
            with atomically(path) as partial:
                partial.write_text(text, encoding="utf-8")
    return str(path)


def python_command() -> str:
    """The active environment's Python, for a rule's `shell:`. workflow/envs/sitecustomize.py lends it this codim.

    A bare `python` could be that of a virtual environment, which may stay ahead of conda's on PATH.
    """
    source, metadata, hook = (
        shlex.quote(str(path)).replace("{", "{{").replace("}", "}}")
        for path in (Path(codim.__file__).parents[1], distribution("codim").locate_file(""), _ENVS)
    )
    variables = f'CODIM_SOURCE={source} CODIM_METADATA={metadata} PYTHONPATH={hook}"${{{{PYTHONPATH:+:$PYTHONPATH}}}}"'
    return f'{variables} "$CONDA_PREFIX/bin/python" -s'  # -s keeps out the packages in the user's home


def _libraries() -> list[str]:
    return sorted(
        {
            text.partition(";")[0].strip()
            for text in distribution("codim").requires or ()
            for needed in [Requirement(text)]
            if needed.name != "codim"
            and (not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in _EXTRAS))
        }
    )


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
