"""`codim status`: what is built, what would run, what that would cost, and why."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from codim.errors import UserError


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
