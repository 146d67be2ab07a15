"""`codim study`: put one study in a config, and have Snakemake build its page."""

import argparse
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from codim.cli.models import Repeated, model_options
from codim.cli.terminal import progress_bar, run_aloud, run_quietly
from codim.config.study import Study
from codim.errors import UserError
from codim.files import Ledger, atomically, has_user_cache
from codim.imports import digest_of
from codim.locations import project_root, snakefile
from codim.studies.names import (
    FOLDER,
    JSON_FILE,
    SUMMARY_FILE,
    check_name_is_free,
    contents_of,
    default_name,
    subject_of,
)
from codim.studies.options import validate_options
from codim.studies.sources import Sources

REFUTED, UNPROVED = 3, 4  # 1 is an error, and 2 a bad command line
_LISTS = "budgets", "shape", "classes", "ignore", "keep", "fixed", "codims"
_SHAPES: dict[str, dict[str, Any]] = {
    "model": {"action": Repeated, "metavar": "[NAME=]MODEL"},
    "weights": {"action": Repeated},
    "bounds": {"nargs": 2, "metavar": ("LOW", "HIGH")},
    "resize": {"nargs": 2, "metavar": ("HEIGHT", "WIDTH")},
    "fail_under": {"action": "append", "metavar": "EPS:ACCURACY"},
    **{name: {"action": "store_true"} for name in ("standardize", "harden", "accept_attacks")},
    **{name: {"nargs": "+", "action": "extend"} for name in _LISTS},
}
_MORE_HELP = {"model": " Repeat it to compare several.", "weights": " It belongs to the --model before it."}
_CHOOSES_CORES = re.compile(r"^(--(cores|jobs|profile|executor)(=|$)|-[cje])")
# With any other flag, the user may want to read what Snakemake says.
_ONLY_STEERS = re.compile(
    r"^(--(cores|jobs|profile|executor|config|(default-)?resources|set-|force|rerun-|sdm)|-[cjeCFR]|[^-])"
)
_RUNS_NOTHING = re.compile(r"^(--(dry-?run|unlock|dag|rulegraph|filegraph|summary|list|help)|-[a-z]*n[a-z]*$|-h)")
_SHARED_BUT_THE_SOURCE_CACHE = (
    *("persistence", "input-output", "sources"),
    *("software-deployment", "software-deployment-cache", "storage-local-copies"),
)
_NOT_CACHED = "codim cannot see all that {} consists of, so it measures that model anew in every run."


def add_study_command(commands: Any) -> None:
    parser = commands.add_parser(
        "study",
        help="compare the robustness of your models, and measure the geometry of your data",
        epilog="Arguments after -- go to Snakemake, such as: -- --profile profiles/slurm",
        argument_default=argparse.SUPPRESS,
    )
    for name, field in Study.model_fields.items():
        flag = name if field.is_required() else f"--{name.replace('_', '-')}"
        default = f" Default: {field.default}" if field.default and not field.is_required() else ""
        if name != "models":
            text = f"{field.description}{_MORE_HELP.get(name, default)}"
            parser.add_argument(flag, help=text, **_SHAPES.get(name, {}))
    parser.add_argument("--name", default=None, help="The report's folder. By default, the data's name and a digest.")
    parser.set_defaults(run=_study_until_interrupted)


def _study_until_interrupted(arguments: argparse.Namespace) -> int:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as a cancelled build sends it
    try:
        return _study(arguments)
    except KeyboardInterrupt:
        raise UserError("interrupted. Repeat the command to resume.") from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _study(arguments: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name in Study.model_fields}
    options |= model_options(getattr(arguments, Repeated.KEY, []))
    study = validate_options(arguments.name, options, flags=True)
    with progress_bar("loading the models" if study.given else "reading the data"):
        sources = Sources.of(study)
    held, answers = contents_of(study, sources), [each.built.answers or "" for each in sources.models.values()]
    check_name_is_free(name := arguments.name or default_name(study, [*held, *answers]), held)

    # Cluster jobs read this file again, so it stays, and no other command may change it.
    values = {"studies": {name: options}}
    config = Path("data/studies", f"{name}-{digest_of(values)}.json")
    command = [sys.executable, "-P", "-m", "snakemake", "studies", "--snakefile", snakefile()]
    command += ["--workflow-profile", str(project_root() / "profiles" / "default")]
    if not any(map(_CHOOSES_CORES.search, forwarded := arguments.forwarded)):
        command += ["--cores", "all"]
    environment = os.environ | sources.hand_over()
    if not has_user_cache("snakemake"):
        command += ["--shared-fs-usage", *_SHARED_BUT_THE_SOURCE_CACHE]
    if not has_user_cache("matplotlib"):  # each job would list the fonts again
        environment.setdefault("MPLCONFIGDIR", str(Path(".snakemake/matplotlib").absolute()))
    command += ["--configfile", str(config), "--replace-workflow-config", *forwarded]
    with _data_lock(sources.data.sha256):
        with atomically(config) as partial:
            partial.write_text(json.dumps(values, indent=2), encoding="utf-8")
        if all(map(_ONLY_STEERS.search, forwarded)):
            run_quietly(command, environment, Path("logs/study", f"{name}.snakemake.log"))
        elif status := run_aloud(command, environment):
            return status
        if any(map(_RUNS_NOTHING.search, forwarded)):
            return 0
        if Ledger(page := Path(FOLDER, name, "report.html")).origin != subject_of(study, sources):
            raise UserError("Snakemake ended before it wrote this study's report. Check the arguments after --.")
        for model, each in sources.models.items():
            if not each.built.identified:
                print(_NOT_CACHED.format(study.given[model].model), file=sys.stderr)
        return _show(page)


def _show(page: Path) -> int:
    print(f"{page.with_name(SUMMARY_FILE).read_text(encoding='utf-8')}\n{page}")
    requirements = json.loads(page.with_name(JSON_FILE).read_bytes())["fail_under"]
    if failed := {each["verdict"] for each in requirements if not each["passed"]}:
        return REFUTED if "refuted" in failed else UNPROVED
    return 0


@contextmanager
def _data_lock(data: str) -> Iterator[None]:
    """Wait for any other study of the same data, since they share cached files."""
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
