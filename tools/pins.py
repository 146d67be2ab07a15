"""Write beside each pin of constraints.txt that is not the latest release what holds it back. `make pins` runs this."""

import json
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Iterator
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
CONSTRAINTS = ROOT / "constraints.txt"
INSTALLED = "codim[dev,slurm,cluster]"

type Need = tuple[str, Requirement]  # a package's name, and one of its requirements


def applicable(texts: Iterable[str], extra: str = "") -> list[Requirement]:
    """The requirements that hold on this platform, under their packages' canonical names."""
    found = [each for each in map(Requirement, texts) if not each.marker or each.marker.evaluate({"extra": extra})]
    for each in found:
        each.name = canonicalize_name(each.name)
    return found


def requirements_of(name: str, extra: str) -> list[Requirement]:
    """codim's come from pyproject.toml, which may be newer than the installed copy."""
    if name == "codim":
        project = PROJECT["project"]
        return applicable(project["optional-dependencies"][extra] if extra else project["dependencies"])
    return applicable((text for installed in distributions(name=name) for text in installed.requires or ()), extra)


def needs() -> Iterator[Need]:
    """Every requirement that `make install` meets, however indirectly."""
    building = [*PROJECT["build-system"]["requires"], *PROJECT["dependency-groups"]["build"]]
    pending, seen = [("codim", each) for each in applicable([INSTALLED, *building])], set()
    while pending:
        owner, wanted = pending.pop()
        yield owner, wanted
        new = {(wanted.name, extra) for extra in ("", *wanted.extras)} - seen
        seen |= new
        pending += [(name, each) for name, extra in new for each in requirements_of(name, extra)]


def pins() -> dict[str, str]:
    """The pinned version of each package on this platform."""
    lines = (line.partition("#")[0] for line in CONSTRAINTS.read_text(encoding="utf-8").splitlines())
    return {pin.name: next(iter(pin.specifier)).version for pin in applicable(filter(str.strip, lines))}


def holders(name: str, version: str, known: Iterable[Need]) -> list[str]:
    """A phrase for each package that refuses this version of `name`."""
    refusals = {(owner, each.specifier) for owner, each in known if each.name == name and version not in each.specifier}
    return sorted(f"{owner} needs {name}{specifier}" for owner, specifier in refusals)


def conflicts(name: str, version: str) -> list[str]:
    """A phrase for each requirement of this release that the other pins do not meet."""
    report = _pip("install", "--dry-run", "--quiet", "--no-deps", "--report", "-", f"{name}=={version}")
    wanted, pinned = applicable(json.loads(report)["install"][0]["metadata"].get("requires_dist", ())), pins()
    unmet = [each for each in wanted if each.name in pinned and pinned[each.name] not in each.specifier]
    return [f"{version} needs {each.name}{each.specifier}" for each in unmet]


def _pip(*arguments: str) -> str:
    return subprocess.check_output([sys.executable, "-m", "pip", *arguments], text=True)


def main() -> None:
    known, notes = list(needs()), {}
    for package in json.loads(_pip("list", "--outdated", "--format", "json")):
        name, latest = canonicalize_name(package["name"]), package["latest_version"]
        if name in pins():
            notes[name] = "; ".join(holders(name, latest, known) or conflicts(name, latest))
    lines = CONSTRAINTS.read_text(encoding="utf-8").splitlines()
    noted = [f"{line}  # held: {note}" if (note := notes.get(line.partition("==")[0])) else line for line in lines]
    CONSTRAINTS.write_text("\n".join(noted) + "\n", encoding="utf-8")
    if free := [name for name, note in notes.items() if not note]:
        print(f"Nothing holds these back: make pins UPGRADE='{' '.join(free)}'")


if __name__ == "__main__":
    main()
