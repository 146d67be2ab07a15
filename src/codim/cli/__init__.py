"""The `codim` command. Each module here adds one subcommand."""

import argparse
import sys
from importlib.metadata import version

from codim.cli import init
from codim.errors import UserError


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="codim", description="The geometry of adversarial examples.")
    parser.add_argument("--version", action="version", version=version("codim"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    init.register(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
