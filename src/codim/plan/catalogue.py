"""All files of a run, the look that its figures share, and the lookup from a file's name to its job."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from codim.cache.digests import file_source
from codim.config import Config
from codim.errors import UserError
from codim.plan.artifact import FOLDERS, Artifact, Published

# They decide no number in a figure, and can name private places.
_UNRECORDED: dict[str, Any] = {"run": True, "studies": True, "mnist": {"folder", "mirrors"}}


class Presentation:
    """The look and the record that all figures share.

    `style` has the keywords of `journal_style`, and `footnotes`. `changed` has the settings that are no defaults.
    """

    def __init__(self, config: Config) -> None:
        sheets = [_own_matplotlibrc(), config.style.sheet and _sheet(config.style.sheet)]
        self.style = config.style.model_dump(exclude={"sheet"}) | {"sheets": [file_source(s) for s in sheets if s]}
        self.changed = _recordable(config.model_dump(exclude_defaults=True, exclude=_UNRECORDED))

    def figure(self, figure: Published) -> Published:
        """Give a figure its style and record, which tells nothing of other comparisons than its own."""
        own = {name: each for name, each in self.changed.get("comparisons", {}).items() if name == figure.name}
        changed = _recordable(self.changed | {"comparisons": own})
        return replace(figure, settings=figure.settings | {"style": self.style}, hints={"config": changed})


def _recordable(value: Any) -> Any:
    """The value as JSON, without empty sections, and with files known by their names alone."""
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _recordable(item)) != {}}
    return value.name if isinstance(value, Path) else to_jsonable_python(value)


def _own_matplotlibrc() -> Path | None:
    """The matplotlibrc that Matplotlib would find. Importing it to ask would slow every run."""
    named = os.environ.get("MATPLOTLIBRC", "")
    places = Path("matplotlibrc"), Path(named), Path(named, "matplotlibrc"), _matplotlibs_folder() / "matplotlibrc"
    return next(filter(Path.is_file, places), None)


def _sheet(given: Path) -> Path:
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    libraries = _matplotlibs_folder() / "stylelib", Path(spec.origin).parent / "mpl-data" / "stylelib"
    named = {path.stem: path for folder in libraries[::-1] for path in sorted(folder.glob("[!_]*.mplstyle"))}
    if given.expanduser().is_file() or str(given) in named:
        return given if given.expanduser().is_file() else named[str(given)]
    raise UserError(f"config key style.sheet: {given} is no file, and none of the styles {', '.join(named)}")


def _matplotlibs_folder() -> Path:
    linux = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "matplotlib")
    return Path(os.environ.get("MPLCONFIGDIR") or (linux if sys.platform == "linux" else Path.home() / ".matplotlib"))


_CACHED = re.compile(r"\.?(?P<name>.+-[0-9a-f]{12})\.(h5|seed\d+\.checkpoint(\.epoch\d+)?)(\.partial)?")


@dataclass(frozen=True)
class Catalogue:
    """A run's figures and studies. The aggregate targets and the `page` take only the `selected` figures."""

    folder: str
    figures: dict[str, Published]
    selected: dict[str, Published]
    page: Published
    studies: dict[str, Callable[[], Published]]  # planning one reads its data and builds its model

    @cached_property
    def artifacts(self) -> dict[tuple[str, str], Artifact]:
        return _index_by_name([*self.figures.values(), self.page, *self.exports])

    @cached_property
    def targets(self) -> dict[str, Published]:
        """The figures, the verdicts and the page, by name."""
        inputs = {name: made for name, made in self.page.inputs.items() if isinstance(made, Published)}
        return self.figures | inputs | {self.page.name: self.page}

    @cached_property
    def exports(self) -> list[Published]:
        """Each figure as SVG, and the verdicts as LaTeX. They are made only if they are asked for by name."""
        drawn = [made for made in self.targets.values() if made.stage == "figure"]
        tables = [made for made in drawn if "summarize" in made.settings]
        return [
            *(replace(made, stage="svg", suffix="svg") for made in drawn),
            *(replace(made, stage="tex", suffix="tex", settings={}, inputs={"table": made}) for made in tables),
        ]

    @cached_property
    def _study_artifacts(self) -> dict[tuple[str, str], Artifact]:
        return _index_by_name([plan() for plan in self.studies.values()])

    def find(self, stage: str, name: str) -> Artifact | None:
        return self.artifacts.get((stage, name)) or self._study_artifacts.get((stage, name))

    def outputs(self, stage: str) -> list[str]:
        """A stage's lasting files, for the selected figures. A temporary file counts by its evaluation."""
        paths = []
        for made in (made for figure in self.selected.values() for made in figure.lineage()):
            consumes = any(source.stage == stage and source.temporary for source in made.inputs.values())
            if consumes or (made.stage == stage and not made.temporary):
                paths.append(made.path)
        return list(dict.fromkeys(paths))

    def unused(self) -> Iterator[Path]:
        """Files that are named like cached ones, and that this config neither needs nor reads."""
        planned = [*self.artifacts.values(), *self._study_artifacts.values()]
        needed, read = (
            {made.name for made in planned},
            {Path(file).resolve() for made in planned for file in made.files},
        )
        for folder in (*FOLDERS.values(), "adversarial/temporary"):  # any other folder is the user's
            for path in sorted(Path("data", folder).glob("*")):
                if (ours := _CACHED.fullmatch(path.name)) and ours["name"] not in needed and path.resolve() not in read:
                    yield path


def _index_by_name(roots: list[Published]) -> dict[tuple[str, str], Artifact]:
    found: dict[tuple[str, str], Artifact] = {}
    pending: list[Artifact] = [*roots]
    for made in pending:
        if (made.stage, made.name) not in found:
            found[made.stage, made.name] = made
            pending += made.inputs.values()
    return found
