"""`codim study`: put one study in a config, and have Snakemake build its page."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from codim.config import load_config
from codim.config.study import Study
from codim.errors import UserError
from codim.files import atomically
from codim.imports import digest_of
from codim.locations import project_root, snakefile
from codim.plan.sources import Source
from codim.studies.sources import (
    FOLDER,
    SUMMARY_FILE,
    as_built,
    built_variable,
    check_name_is_free,
    key_of,
    sources_of,
    whole_model,
)

_SHAPES: dict[str, dict[str, Any]] = {
    "bounds": {"nargs": 2, "metavar": ("LOW", "HIGH")},
    "standardize": {"action": "store_true"},
    **{
        name: {"nargs": "+", "action": "extend"} for name in ("budgets", "shape", "classes", "ignore", "keep", "codims")
    },
}
_LOCKED = (
    "If another Snakemake run is using this folder, wait for it. If none is, repeat this command with: -- --unlock"
)
_CHOOSES_CORES = re.compile(r"--(cores|jobs|profile|executor)(=|$)|-[cje]")


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "study",
        help="measure the geometry of your data, and the robustness of your model",
        epilog="Arguments after -- go to Snakemake, such as: -- --profile profiles/slurm",
        argument_default=argparse.SUPPRESS,
    )
    for name, field in Study.model_fields.items():
        flag = name if field.is_required() else f"--{name.replace('_', '-')}"
        default = f" Default: {field.default}" if field.default and not field.is_required() else ""
        parser.add_argument(flag, help=f"{field.description}{default}", **_SHAPES.get(name, {}))
    parser.add_argument("--name", default=None, help="The report's folder. By default, the data's name and a digest.")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name in Study.model_fields}
    study = _validated("unnamed", options)
    sources = sources_of(study)
    if arguments.name:
        _validated(arguments.name, options)
        check_name_is_free(arguments.name, key_of(sources))
    built = as_built(sources, study.threads)
    name = arguments.name or _default_name(study, sources | {"model": whole_model(sources, built)})
    environment = os.environ | ({built_variable(sources): json.dumps(built)} if built else {})

    # Cluster jobs read this file again, so it stays, and no other command may change it.
    values = {"studies": {name: options}}
    config = Path("data/studies", f"{name}-{digest_of(values)}.json")
    page = Path(FOLDER, name, "report.html")
    command = [sys.executable, "-P", "-m", "snakemake", "studies", "--snakefile", snakefile()]
    command += ["--configfile", str(config), "--replace-workflow-config"]
    command += ["--workflow-profile", str(project_root() / "profiles" / "default")]
    if not any(map(_CHOOSES_CORES.match, arguments.forwarded)):
        command += ["--cores", "all"]
    try:
        with _turn_on(key_of({"data": sources["data"]})):
            with atomically(config) as partial:
                partial.write_text(json.dumps(values, indent=2), encoding="utf-8")
            if arguments.forwarded:  # `subprocess.run` would kill it on Ctrl-C
                status = subprocess.Popen([*command, *arguments.forwarded], env=environment).wait()
            else:
                status = _run_quietly(command, environment, Path("logs/study", f"{name}.snakemake.log"))
            if status == 0 and page.exists() and not {"-n", "--dry-run", "--unlock"} & set(arguments.forwarded):
                print(f"\n{page.with_name(SUMMARY_FILE).read_text(encoding='utf-8')}\n{page}")
    except KeyboardInterrupt:
        raise UserError("interrupted. Repeat the command to resume.") from None
    return status


def _default_name(study: Study, sources: dict[str, Source | None]) -> str:
    """It differs with anything that changes the report."""
    stem = re.sub(r"[^\w-]+", "-", study.data.absolute().stem).strip("-")[:60] or "study"
    return f"{stem}-{digest_of([key_of(sources), study.model_dump(mode='json', exclude={*sources, 'threads'})])[:8]}"


@contextmanager
def _turn_on(data: str) -> Iterator[None]:
    """Studies of the same data share cached files, so they take turns."""
    lock = FileLock(Path(".snakemake", f"study-{data[:12]}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Another study of this data is running in this folder. Waiting for it to end.", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _validated(name: str, options: dict[str, Any]) -> Study:
    try:
        return load_config({"studies": {name: options}}).studies[name]
    except UserError as error:
        message = str(error).replace(f"config key studies.{name}.[key]", "--name")
        message = message.replace(f"config key studies.{name}.", "--").replace(f"config key studies.{name}: ", "")
        raise UserError(message) from None


def _run_quietly(command: list[str], environment: dict[str, str], log: Path) -> int:
    """Show what the jobs say. Snakemake's log would bury their errors, so it shows only if they give none."""
    log.parent.mkdir(parents=True, exist_ok=True)
    explained = False
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True, env=environment) as process,
    ):
        for line in process.stdout or ():
            explained |= line.startswith("Error: ")
            print(line, end="", file=sys.stderr)
    if process.returncode and not explained:
        text = log.read_text()
        locked = "LockException" in text
        print(text, _LOCKED * locked, file=sys.stderr)
    return process.returncode
