import os
import sys
from pathlib import Path

from snakemake.exceptions import WorkflowError

sys.path.insert(0, str(Path(str(workflow.current_basedir)).parent))

import codim
from codim.config import load_config
from codim.errors import UserError
from plan.artifact import SCRIPTS
from plan.catalogue import Catalogue

PYTHON = Path(sys.executable)
ENVIRONMENT = str(SCRIPTS.parent / "envs" / "codim.yaml")
# tee shows a long job's progress as it logs it.
RUN_JOB = "NUMBA_NUM_THREADS={threads} {params.command:q} 2>&1 | tee {log:q}"

try:
    settings = load_config(config)
    catalogue = Catalogue(settings)
except UserError as error:
    sys.exit(f"Error: {error}")

# Snakemake lists each folder once, so the markers have to be there before it looks.
catalogue.create_markers()

# Numba caches compiled code beside its source, or at home. On a cluster both may be read-only.
if not os.access(Path(codim.__file__).parent, os.W_OK):
    os.environ.setdefault("NUMBA_CACHE_DIR", os.path.abspath(".snakemake/numba"))

# Local jobs take turns on the card, unless `--resources gpu=N` says otherwise.
if workflow.is_main_process and workflow.local_exec and "gpu" not in workflow.global_resources:
    workflow.register_resource("gpu", 1)


wildcard_constraints:
    name="[^/]+",


class Stage:
    """A rule's directives, looked up in the catalogue by the name of the file that is asked for."""

    def __init__(self, stage):
        self.stage = stage

    def job(self, wildcards):
        try:
            return catalogue.find(self.stage, wildcards.name)
        except UserError as error:
            raise WorkflowError(str(error)) from None

    def command(self, wildcards):
        # -P keeps the scripts' folder off the path, where its train.py would hide a user's.
        return [PYTHON, "-P", SCRIPTS / f"{self.stage}.py", self.job(wildcards)]

    def inputs(self, wildcards):
        # A dataset's name fixes its contents, so its age, which copying changes, says nothing.
        inputs = self.job(wildcards).inputs.items()
        return {key: ancient(made.path) if made.stage == "dataset" else made.path for key, made in inputs}

    def threads(self, wildcards):
        return self.job(wildcards).cost.threads

    def mem_mb(self, wildcards, attempt):
        return attempt * self.job(wildcards).cost.mem_mb

    def runtime(self, wildcards, attempt):
        return attempt * self.job(wildcards).cost.minutes

    def gpu(self, wildcards):
        return int(self.job(wildcards).cost.device != "cpu")

    def caption(self, wildcards):
        return self.job(wildcards).caption

    def outdated(self, wildcards):
        """A marker that is newer than a fixed-name output exactly when that records another digest."""
        published = self.job(wildcards)
        if published.is_current():
            return ancient(published.marker)
        Path(published.marker).touch()
        return published.marker


DATASET, TRAIN, ATTACK, EVALUATE = map(Stage, ("dataset", "train", "attack", "evaluate"))
FIGURE, REPORT = Stage("figure"), Stage("report")


def prune_command(*options):
    return lambda wildcards: [PYTHON, SCRIPTS / "prune.py", *options, "--", *catalogue.unused()]
