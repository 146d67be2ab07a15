"""The `codim` command."""

import argparse
import sys
from importlib.metadata import version

from codim.cli.init import add_init_command
from codim.cli.status import add_status_command
from codim.cli.study import add_study_command
from codim.errors import UserError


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
