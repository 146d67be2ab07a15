"""All files of a run, and the lookup from a file's name to its job."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codim.errors import UserError
from codim.plan.artifact import FOLDERS, Artifact, Published

_CACHED = re.compile(r"\.?(?P<name>.+-[0-9a-f]{12})\.(h5|seed\d+\.checkpoint(\.epoch\d+)?)(\.partial)?")


@dataclass(frozen=True)
class Catalogue:
    """The aggregate targets and the `page` take only the `selected` figures."""

    folder: str
    figures: dict[str, Published]
    selected: dict[str, Published]
    page: Published
    studies: dict[str, Published]

    @cached_property
    def artifacts(self) -> dict[tuple[str, str], Artifact]:
        roots = (*self.figures.values(), self.page, *self.studies.values())
        return {(made.stage, made.name): made for root in roots for made in root.lineage()}

    def find(self, stage: str, name: str) -> Artifact:
        if (stage, name) not in self.artifacts:
            raise UserError(f"{name} is not part of this config. The figures are {', '.join(self.figures)}.")
        return self.artifacts[stage, name]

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
        needed = {made.name for made in self.artifacts.values()}
        read = {Path(file).resolve() for made in self.artifacts.values() for file in made.files}
        for folder in FOLDERS.values():
            for path in sorted(Path("data", folder).rglob("*")):
                if (ours := _CACHED.fullmatch(path.name)) and ours["name"] not in needed and path.resolve() not in read:
                    yield path
