"""Describe a figure's evaluations and their inputs as JSON: `python -m codim.results.lookup < QUESTION`.

A notebook outlives edits to the code and the experiments, and would go on planning with what it first read of them.
So `codim.load` plans in a process of its own.
"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from codim.cache.watch import is_users
from codim.errors import UserError
from codim.plan.artifact import Published
from codim.results.folder import CONFIG_FILE, config_values, plan_targets, target_named


def describe_figure(figure: str, configfiles: list[str], overrides: dict[str, Any]) -> dict[str, Any]:
    """A figure's evaluations and jobs. `read` lists the files whose change would change the answer."""
    catalogue = plan_targets(config_values(map(Path, configfiles), overrides))
    target = target_named(catalogue, figure)
    evaluations = {name: made for name, made in target.inputs.items() if "networks" in made.inputs}
    if not evaluations:
        others = [name for name, each in catalogue.figures.items() if _has_networks(each)]
        raise UserError(f"{figure} has no network of its own. These figures have: {', '.join(others)}.")
    added = target.settings["added_columns"]
    modules = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
    read = {file for made in target.own_jobs for file in (*made.code.meanings, *made.files)}
    read |= {file for file in modules if is_users(file) or Path(file).is_relative_to(Path(__file__).parents[1])}
    return {
        "figure": target.path,
        "evaluations": {made.path: added.get(name, {}) for name, made in evaluations.items()},
        "jobs": {
            made.path: json.loads(made.description) | {"stage": made.stage, "threads": made.cost.threads}
            for made in target.own_jobs[1:]
        },
        "read": [*read, str(CONFIG_FILE), *configfiles],
    }


def _has_networks(figure: Published) -> bool:
    return any("networks" in made.inputs for made in figure.inputs.values())


if __name__ == "__main__":
    try:
        with redirect_stdout(sys.stderr):  # a user's experiment may print
            answer = describe_figure(**json.load(sys.stdin))
    except UserError as error:
        answer = {"error": str(error)}
    json.dump(answer, sys.stdout)
