"""Lends a job in a conda environment the codim that planned it, and none of the libraries installed beside that.

Python runs this file at its start, since `codim.plan.directives` puts its folder on PYTHONPATH.
"""

import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import Distribution, DistributionFinder


class PlannersCodim(DistributionFinder):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [os.environ["CODIM_SOURCE"]]) if name == "codim" else None

    def find_distributions(self, context: DistributionFinder.Context) -> Iterable[Distribution]:
        if context.name != "codim":
            return ()
        return PathFinder.find_distributions(self.Context(name="codim", path=[os.environ["CODIM_METADATA"]]))


sys.meta_path.insert(0, PlannersCodim())
