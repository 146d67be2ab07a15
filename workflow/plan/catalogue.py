"""All figures of a run, and the lookup from a file's name to its job."""

from collections.abc import Iterator
from pathlib import Path

from codim.config import Config
from codim.errors import UserError
from plan import mnist, spheres, synthetic, theory
from plan.artifact import FOLDERS, Artifact, Published
from plan.stages import Declaration

EXPERIMENTS = (theory, synthetic, mnist, spheres)


class Catalogue:
    def __init__(self, config: Config) -> None:
        self.folder = f"figures/{config.run}" if config.run else "figures"
        self.figures: dict[str, Published] = {}
        self.artifacts: dict[tuple[str, str], Artifact] = {}
        for experiment in EXPERIMENTS:
            for name, declaration in experiment.declare(config).items():
                self.add(name, declaration)
        if unknown := set(config.figures or ()) - set(self.figures):
            raise UserError(f"config key figures: there is no {', '.join(sorted(unknown))}")
        self.selected = config.figures

    def add(self, name: str, declaration: Declaration) -> None:
        figure = self.figures[name] = declaration.publish(name, self.folder)
        self.artifacts |= {(made.stage, made.name): made for made in figure.lineage()}

    def find(self, stage: str, name: str) -> Artifact:
        if (stage, name) not in self.artifacts:
            raise UserError(f"{name} is not part of this config. The figures are {', '.join(self.figures)}.")
        return self.artifacts[stage, name]

    def outputs(self, stage: str) -> list[str]:
        """A stage's lasting files, for the selected figures. A temporary file counts by its evaluation."""
        paths = []
        for made in (made for name in self.selected or self.figures for made in self.figures[name].lineage()):
            consumes = any(source.stage == stage and source.temporary for source in made.inputs.values())
            if consumes or (made.stage == stage and not made.temporary):
                paths.append(made.path)
        return list(dict.fromkeys(paths))

    def unused(self) -> Iterator[Path]:
        """Cached files that no figure of this config needs. A needed model keeps its checkpoints."""
        needed = {made.name for made in self.artifacts.values()}
        for folder in FOLDERS.values():
            for path in sorted(Path("data", folder).rglob("*")):
                ours = path.suffix in (".h5", ".checkpoint", ".partial")
                stem = path.with_suffix("").stem if path.suffix == ".checkpoint" else path.stem
                if ours and stem not in needed:
                    yield path
