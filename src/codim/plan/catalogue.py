"""All files of a run, and the lookup from a file's name to its job."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codim.plan.artifact import FOLDERS, Artifact, Published

_CACHED = re.compile(r"\.?(?P<name>.+-[0-9a-f]{12})\.(h5|seed\d+\.checkpoint(\.epoch\d+)?)(\.partial)?")


@dataclass(frozen=True)
class Catalogue:
    """The aggregate targets and the `page` take only the `selected` figures."""

    folder: str
    figures: dict[str, Published]
    selected: dict[str, Published]
    page: Published
    studies: dict[str, Callable[[], Published]]  # planning one reads its data and builds its model

    @cached_property
    def artifacts(self) -> dict[tuple[str, str], Artifact]:
        return _by_name([*self.figures.values(), self.page])

    @cached_property
    def _of_studies(self) -> dict[tuple[str, str], Artifact]:
        return _by_name([plan() for plan in self.studies.values()])

    def find(self, stage: str, name: str) -> Artifact | None:
        return self.artifacts.get((stage, name)) or self._of_studies.get((stage, name))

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
        planned = [*self.artifacts.values(), *self._of_studies.values()]
        needed, read = (
            {made.name for made in planned},
            {Path(file).resolve() for made in planned for file in made.files},
        )
        for folder in (*FOLDERS.values(), "adversarial/temporary"):  # any other folder is the user's
            for path in sorted(Path("data", folder).glob("*")):
                if (ours := _CACHED.fullmatch(path.name)) and ours["name"] not in needed and path.resolve() not in read:
                    yield path


def _by_name(roots: list[Published]) -> dict[tuple[str, str], Artifact]:
    return {(made.stage, made.name): made for root in roots for made in root.lineage()}
