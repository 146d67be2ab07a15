"""All files of a run, and the lookup from a file's name to its job."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from codim.plan.artifact import FOLDERS, Artifact, Published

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
