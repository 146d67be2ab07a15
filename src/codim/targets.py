"""Everything that a config asks for: the papers' figures, the user's comparisons and experiments, and the studies."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

from codim.comparisons import plan as comparisons
from codim.config import Config
from codim.errors import UserError
from codim.papers import plan as report
from codim.plan.artifact import Published
from codim.plan.catalogue import Catalogue, Presentation
from codim.studies import plan as studies

# The functions that declare the papers' figures.
FAMILIES = (
    "codim.papers.geometry.theory.figures:declare",
    "codim.papers.geometry.tradeoff.figures:declare",
    "codim.papers.geometry.synthetic.figures:declare_circles",
    "codim.papers.geometry.synthetic.figures:declare_planes",
    "codim.papers.geometry.synthetic.figures:declare_boundaries",
    "codim.papers.geometry.mnist.figures:declare",
    "codim.papers.geometry.checks.figures:declare",
    "codim.papers.spheres.figures:declare",
)


def catalogue_of(config: Config) -> Catalogue:
    if str(Path.cwd()) not in sys.path:  # for the user's experiments and manifolds
        sys.path.append(str(Path.cwd()))
    folder = f"figures/{config.run}" if config.run else "figures"
    experiments = [*map(resolve_name, FAMILIES), *(_own_experiment(name).declare for name in config.experiments)]
    declared = {name: each for declare in experiments for name, each in declare(config).items()}
    figures = {name: each.publish(name, folder) for name, each in declared.items()}
    compared = comparisons.declare(config, [*figures, *report.verdict_figures({}, folder), "report"], figures.values())
    figures |= {name: each.publish(name, folder) for name, each in compared.items()}
    if unknown := set(config.figures or ()) - set(figures):
        raise UserError(f"config key figures: there is no {', '.join(sorted(unknown))}")
    shown = Presentation(config)
    figures = {name: shown.figure(figures[name]) for name in sorted(figures, key=report.in_reading_order)}
    selected = {name: figure for name, figure in figures.items() if name in (config.figures or figures)}
    pages: dict[str, Callable[[], Published]] = {
        name: partial(studies.page, config, name, study) for name, study in config.studies.items()
    }
    return Catalogue(folder, figures, selected, report.page(selected, folder, shown), pages)


def _own_experiment(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(f"config key experiments: {error}") from None
