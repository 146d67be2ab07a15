"""All figures of a run, and the lookup from a file's name to its job."""

import re
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from codim.config import Config
from codim.errors import UserError
from plan import boundaries, checks, mnist, report, spheres, studies, synthetic, theory
from plan.artifact import FOLDERS, Artifact, Published

EXPERIMENTS = (theory, synthetic, boundaries, mnist, checks, spheres)
_CACHED = re.compile(r"(?P<name>.+-[0-9a-f]{12})\.(h5|h5\.partial|seed\d+\.checkpoint(\.epoch\d+)?(\.partial)?)")


class Catalogue:
    def __init__(self, config: Config) -> None:
        self.folder = f"figures/{config.run}" if config.run else "figures"
        experiments = [*EXPERIMENTS, *map(_own_experiment, config.experiments)]
        declared = {name: each for experiment in experiments for name, each in experiment.declare(config).items()}
        names = sorted(declared, key=report.in_reading_order)
        self.figures = {name: declared[name].publish(name, self.folder) for name in names}
        if unknown := set(config.figures or ()) - set(names):
            raise UserError(f"config key figures: there is no {', '.join(sorted(unknown))}")
        self.selected = {name: self.figures[name] for name in names if name in (config.figures or names)}
        self.page = report.page(self.selected, report.claims(self.selected, self.folder))
        self.studies = {name: studies.page(config, name, study) for name, study in config.studies.items()}
        roots = (*self.figures.values(), self.page, *self.studies.values())
        self.artifacts = {(made.stage, made.name): made for root in roots for made in root.lineage()}

    def create_markers(self) -> None:
        for marker in (Path(made.marker) for made in self.artifacts.values() if isinstance(made, Published)):
            if not marker.exists():
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()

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
        """Cached files that no figure of this config needs. A needed model keeps its checkpoints."""
        needed = {made.name for made in self.artifacts.values()}
        for folder in FOLDERS.values():
            for path in sorted(Path("data", folder).rglob("*")):
                if (ours := _CACHED.fullmatch(path.name)) and ours["name"] not in needed:
                    yield path


def _own_experiment(module: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(f"config key experiments: {error}") from None
