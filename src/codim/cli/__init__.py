"""The `codim` command, with its small subcommands `init` and `status`."""

import argparse
import shlex
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from codim.cli.study import add_study_command
from codim.errors import UserError
from codim.locations import project_root

_SNAKEFILE = '''"""Runs the installed codim workflow. Rules of your own can follow."""

from codim.locations import snakefile


include: snakefile()


rule everything:
    input:
        rules.all.input,
    default_target: True
    localrule: True
'''


def add_init_command(commands: Any) -> None:
    parser = commands.add_parser("init", help="set up a folder to run the workflow in")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.set_defaults(run=_init)


def _init(arguments: argparse.Namespace) -> int:
    root = project_root()
    shipped = sorted(path for name in ("config", "profiles") for path in (root / name).rglob("*") if path.is_file())
    contents = {Path("Snakefile"): _SNAKEFILE.encode()} | {
        path.relative_to(root): path.read_bytes() for path in shipped
    }
    for name, content in contents.items():
        target = arguments.folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("xb") as file:
                file.write(content)
            print(f"wrote {target}")
        except FileExistsError:
            print(f"kept your {target}")
    print(f"Next, in {arguments.folder}: snakemake figures/fig10.pdf --cores 2")
    return 0


def add_status_command(commands: Any) -> None:
    parser = commands.add_parser("status", help="list what is built, what would run, its cost, and why")
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help="Such as fig10 or fig10.svg. By default, all.")
    several: dict[str, Any] = {"nargs": "+", "default": [], "help": "As for Snakemake."}
    parser.add_argument("--configfile", type=Path, metavar="FILE", **several)
    parser.add_argument("--config", metavar="KEY=VALUE", **several)
    parser.set_defaults(run=_status)


def _status(arguments: argparse.Namespace) -> int:
    from codim.results.folder import config_values  # the other commands do without the planner
    from codim.results.status import status

    given = {"--configfile": arguments.configfile, "--config": arguments.config}
    options = shlex.join(str(word) for option, words in given.items() if words for word in (option, *words))
    values = config_values(arguments.configfile, _overrides(arguments.config))
    print(*status(values, arguments.figures, options), sep="\n")
    return 0


def _overrides(entries: list[str]) -> dict[str, Any]:
    if not entries:
        return {}
    from snakemake.cli import parse_config  # which takes a second to import

    try:
        return dict(parse_config(entries))
    except ValueError as error:
        raise UserError(f"--config takes KEY=VALUE, and the figures go before it. {error}") from None


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="codim", description="The geometry of adversarial examples.")
    parser.add_argument("--version", action="version", version=version("codim"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add_init_command(commands)
    add_status_command(commands)
    add_study_command(commands)
    words = sys.argv[1:] if argv is None else argv
    own = words.index("--") if words[:1] == ["study"] and "--" in words else len(words)
    arguments = parser.parse_args(words[:own], argparse.Namespace(forwarded=words[own + 1 :]))
    try:
        return int(arguments.run(arguments))
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
