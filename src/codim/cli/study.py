"""`codim study`: put one study in a config, and have Snakemake build its page."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from codim.config import load_config
from codim.config.study import Study
from codim.errors import UserError
from codim.locations import project_root, snakefile
from codim.study.sources import FOLDER, SUMMARY_FILE, check_name_is_free, key_of, sources_of

_SHAPES: dict[str, dict[str, Any]] = {
    "bounds": {"nargs": 2, "metavar": ("LOW", "HIGH")},
    "standardize": {"action": "store_true"},
    **{
        name: {"nargs": "+", "action": "extend"} for name in ("budgets", "shape", "classes", "ignore", "keep", "codims")
    },
}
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
    key = key_of(sources_of(study))
    stem = re.sub(r"[^\w-]+", "-", study.data.absolute().stem).strip("-")[:60] or "study"
    name = arguments.name or f"{stem}-{key[:8]}"
    _validated(name, options)
    check_name_is_free(name, key)

    # Cluster jobs read this file again, so it stays.
    config = Path("data/studies", f"{name}.json")
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(json.dumps({"studies": {name: options}}, indent=2), encoding="utf-8")
    page = Path(FOLDER, name, "report.html")
    command = [sys.executable, "-P", "-m", "snakemake", "studies", "--snakefile", snakefile()]
    command += ["--configfile", str(config), "--replace-workflow-config"]
    command += ["--workflow-profile", str(project_root() / "profiles" / "default")]
    if not any(map(_CHOOSES_CORES.match, arguments.forwarded)):
        command += ["--cores", "all"]
    try:
        if arguments.forwarded:
            status = subprocess.Popen([*command, *arguments.forwarded]).wait()  # `run` kills it on Ctrl-C
        else:
            status = _run_quietly(command, Path("logs/study", f"{name}.snakemake.log"))
    except KeyboardInterrupt:
        raise UserError("interrupted. Repeat the command to resume.") from None
    if status == 0 and page.exists() and not {"-n", "--dry-run", "--unlock"} & set(arguments.forwarded):
        print(f"\n{page.with_name(SUMMARY_FILE).read_text(encoding='utf-8')}\n{page}")
    return status


def _validated(name: str, options: dict[str, Any]) -> Study:
    try:
        return load_config({"studies": {name: options}}).studies[name]
    except UserError as error:
        message = str(error).replace(f"config key studies.{name}.[key]", "--name")
        message = message.replace(f"config key studies.{name}.", "--").replace(f"config key studies.{name}: ", "")
        raise UserError(message) from None


def _run_quietly(command: list[str], log: Path) -> int:
    """Show what the jobs say. Snakemake's log would bury their errors, so it shows only if they give none."""
    log.parent.mkdir(parents=True, exist_ok=True)
    explained = False
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True) as process,
    ):
        for line in process.stdout or ():
            explained |= line.startswith("Error: ")
            print(line, end="", file=sys.stderr)
    if process.returncode and not explained:
        text = log.read_text()
        locked = "LockException" in text
        print(text, "To unlock, repeat this command with: -- --unlock" * locked, file=sys.stderr)
    return process.returncode
