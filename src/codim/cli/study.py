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

from codim.cache.digests import digest_of
from codim.cache.files import Ledger, atomically, has_user_cache
from codim.cli.terminal import progress_bar, run_aloud, run_quietly
from codim.config.study import GIVEN, NAME, Study
from codim.errors import UserError
from codim.locations import project_root, snakefile
from codim.studies.sources import (
    FOLDER,
    JSON_FILE,
    SUMMARY_FILE,
    Sources,
    check_name_is_free,
    contents_of,
    default_name,
    subject_of,
    validate_options,
)


class Repeated(argparse.Action):
    """Keeps both flags in one list, since their order pairs them."""

    KEY = "model_flags"

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        vars(namespace).setdefault(self.KEY, []).append((self.dest, values))


def model_options(flags: list[tuple[str, str]]) -> dict[str, Any]:
    """The study's `model` and `weights`, or its `models`. Weights go to the model that they name, or the one before."""
    named = [_split(value) for flag, value in flags if flag == "model"]
    models = [(name, {"model": model}) for name, model in named]
    names, before = _names(models), -1
    for flag, value in flags:
        if flag == "model":
            before += 1
            continue
        name, path = _split(value)
        if name and name not in names:
            raise UserError(f"--weights {value}: there is no model named {name}.")
        if not name and before < 0 and len(models) != 1:
            raise UserError(f"--weights {value} must come after the --model that it belongs to.")
        given = models[names.index(name) if name else max(0, before)][1]
        if given.setdefault("weights", path) != path:
            raise UserError(f"--model {given['model']} has two --weights. Repeat --model for each.")
    names = _names(models)  # the weights tell apart the models of one function
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"two models have the name {repeated[0]}. Name each, as in --model NAME=MODEL.")
    if names == [GIVEN]:
        return models[0][1]
    return {"models": {name: given for name, (_, given) in zip(names, models, strict=True)}}


def _split(value: str) -> tuple[str | None, str]:
    """Split NAME=VALUE, unless the whole names a file."""
    named = re.fullmatch(f"({NAME})=(.+)", value)
    return (named[1], named[2]) if named and not Path(re.sub(r":\w+$", "", value)).exists() else (None, value)


def _names(models: list[tuple[str | None, dict[str, str]]]) -> list[str]:
    """Name the models. A lone unnamed one is `given`, and several get as much of their paths as tells them apart."""
    unnamed = [given for name, given in models if name is None]
    paths = [Path(given.get("weights") or given["model"].replace(".py:", "/").replace(":", "/")) for given in unnamed]
    derived = [GIVEN]
    for parts_of in (lambda p: [p.stem], lambda p: [p.name], lambda p: p.with_suffix("").parts[-2:], lambda p: p.parts):
        if len(unnamed) > 1:
            derived = [re.sub(r"[^\w.-]+", "-", "-".join(parts_of(path))).strip("-.")[-80:] for path in paths]
        if len(set(derived)) == len(derived):
            break
    return [name or derived.pop(0) for name, _ in models]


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
