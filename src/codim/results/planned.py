"""A figure's plan, as a program outside the workflow sees it."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codim.errors import UserError


@dataclass(frozen=True)
class FigurePlan:
    """A figure's plan: each file's description in `jobs`, and the columns that it adds to its `evaluations`."""

    folder: Path
    figure: str
    evaluations: dict[str, dict[str, Any]]
    jobs: dict[str, dict[str, Any]]
    options: str  # those that give Snakemake the same config
    stamps: dict[str, tuple[int, int] | None]

    def require(self, *paths: str) -> list[Path]:
        """The files' places, or an error that says what to run."""
        if missing := [path for path in paths if not (self.folder / path).exists()]:
            command = f"snakemake {shlex.join(missing)} --cores all {self.options}".strip()
            status = f"codim status {self.figure} {self.options}".strip()
            message = (
                f"This part of {self.figure} is not built with the present config and code. In {self.folder}, "
                f"`{status}` says what the whole figure needs, and this builds the part alone:\n  {command}"
            )
            if (self.folder / self.figure).exists():
                message += (
                    "\nIf you drew it with --configfile or --config, give `load` the same `configfile` or `config`."
                )
            raise UserError(message)
        return [self.folder / path for path in paths]


_known: dict[tuple[Path, str], FigurePlan] = {}


def plan_of(figure: str, folder: Path, configfiles: Sequence[str], overrides: Mapping[str, Any]) -> FigurePlan:
    """A figure's plan. Planning takes a second, so it is kept until one of the files behind it changes."""
    question = json.dumps({"figure": figure, "configfiles": configfiles, "overrides": overrides}, default=_plain)
    if (known := _known.get((folder, question))) and known.stamps == _stamps(folder, known.stamps):
        return known
    answer = json.loads(run_module("codim.results.lookup", question, folder))
    if "error" in answer:
        raise UserError(answer["error"])
    options = ["--configfile", *configfiles] if configfiles else []
    if overrides:
        options += ["--config", *(f"{key}={json.dumps(value, default=_plain)}" for key, value in overrides.items())]
    stamps = _stamps(folder, answer.pop("read"))
    _known[folder, question] = FigurePlan(folder, **answer, options=shlex.join(options), stamps=stamps)
    return _known[folder, question]


def run_module(module: str, given: str, folder: Path, *arguments: str, **variables: str) -> str:
    """What `python -m module` prints in `folder`, when it reads `given`."""
    places = [str(Path(place).absolute()) for place in os.environ.get("PYTHONPATH", "").split(os.pathsep) if place]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(places)} | variables
    command = [sys.executable, "-P", "-m", module, *arguments]
    done = subprocess.run(command, input=given, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(done.stderr.strip().removeprefix("Error: "))
    return done.stdout


def _stamps(folder: Path, files: Iterable[str]) -> dict[str, tuple[int, int] | None]:
    states = {file: (folder / file).stat() if (folder / file).exists() else None for file in files}
    return {file: state and (state.st_ino, state.st_ctime_ns) for file, state in states.items()}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)
