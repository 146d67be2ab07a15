"""`codim init`: a working folder for the installed workflow."""

import argparse
from pathlib import Path
from typing import Any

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
