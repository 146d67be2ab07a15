"""The working folder's config, read as Snakemake reads it, and the jobs that its targets still need."""

import copy
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from snakemake.common.configfile import load_configfile
from snakemake.exceptions import WorkflowError
from snakemake.utils import update_config

from codim.cache.watch import Watch
from codim.config import load_config, refuse_repeated_keys
from codim.errors import UserError
from codim.plan.artifact import Artifact, Published
from codim.plan.catalogue import Catalogue
from codim.targets import catalogue_of

CONFIG_FILE = Path("config/config.yaml")


def config_values(configfiles: Iterable[Path] = (), overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    if not any(map(Path.exists, (CONFIG_FILE, Path("Snakefile"), Path("workflow/Snakefile")))):
        raise UserError(f"{Path.cwd()} is no working folder of codim: go to one, or make one with `codim init`")
    values: dict[str, Any] = {}
    paths = [CONFIG_FILE, *configfiles] if CONFIG_FILE.exists() else configfiles
    for path in paths:
        try:
            update_config(values, load_configfile(path))
        except (WorkflowError, OSError, UnicodeError) as error:
            raise UserError(f"{path} cannot be read. {error}") from None
        refuse_repeated_keys(path)
    update_config(values, overrides or {})
    return values


def plan_targets(values: Mapping[str, Any]) -> Catalogue:
    with Watch().imports():  # the user's experiments, from their source
        return catalogue_of(load_config(copy.deepcopy(values)))


def target_named(catalogue: Catalogue, name: str) -> Published:
    """The target that a name stands for, such as `fig10`, `fig10.svg` or `figures/fig10.pdf`."""
    known = dict(catalogue.targets)
    for made in [*catalogue.targets.values(), *catalogue.exports]:
        known |= {spelling: made for path in made.paths for spelling in (str(path), path.name)}
    if (found := known.get(str(Path(name)))) is None:
        near = "".join(f" Did you mean {each}?" for each in get_close_matches(name, known, n=1))
        raise UserError(f"{name} is not part of this config.{near} The targets are {', '.join(catalogue.targets)}.")
    return found


def jobs_for(wanted: Iterable[Artifact]) -> list[Artifact]:
    """The jobs that Snakemake would run. It does not ask what a file that is there was made from."""
    seen: dict[str, Artifact | None] = {}
    pending = list(wanted)
    for made in pending:
        if made.path not in seen:
            there = made.current if isinstance(made, Published) else Path(made.path).exists()
            seen[made.path] = None if there else made
            if not there:
                pending += made.inputs.values()
    return [made for made in seen.values() if made]
