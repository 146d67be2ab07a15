import atexit
import gc
import os
import sys
from functools import partial
from inspect import signature
from pathlib import Path

from snakemake.exceptions import WorkflowError

# Modules, syntax trees and jobs all stay alive, so looking for garbage among them is wasted time.
gc.freeze()
gc.set_threshold(1_000_000)

sys.path.insert(0, str(Path(str(workflow.current_basedir)).parent))

import codim
from codim.config import load_config
from codim.errors import UserError
from plan.artifact import SCRIPTS
from plan.catalogue import Catalogue

PYTHON = sys.executable
ENVIRONMENT = str(SCRIPTS.parent / "envs" / "codim.yaml")
# tee shows a long job's progress as it logs it.
RUN_JOB = "NUMBA_NUM_THREADS={threads} {params.command:q} 2>&1 | tee {log:q}"

try:
    settings = load_config(config)
    catalogue = Catalogue(settings)
    # Snakemake lists each folder once, so the markers have to be there before it looks.
    catalogue.create_markers()
except UserError as error:
    sys.exit(f"Error: {error}")
atexit.register(gc.freeze)  # or Python would search them all once more as it ends

# Numba caches compiled code beside its source, or at home. On a cluster both may be read-only.
if not os.access(Path(codim.__file__).parent, os.W_OK):
    os.environ.setdefault("NUMBA_CACHE_DIR", os.path.abspath(".snakemake/numba"))

# Jobs take turns on the card, unless `--resources gpu=N` says otherwise. The executor is not known yet,
# so the cluster profiles scope this limit to each submission.
if workflow.is_main_process and "gpu" not in workflow.global_resources:
    workflow.register_resource("gpu", 1)


# To enforce a rate of jobs, Snakemake leaves a timer ticking for each one that has ended: a few hundred
# take a quarter of a core. Its default of 100 jobs a second is never reached, so only a lower one is kept.
onstart:
    rate = workflow.scheduling_settings.max_jobs_per_timespan
    if rate and rate.max_jobs >= 100 * rate.timespan:
        workflow.scheduler.job_rate_limiter = None


wildcard_constraints:
    name="[^/]+",


def with_known_signature(method):
    """Snakemake inspects a function twice for each call, which takes far longer than these do."""
    function = partial(method)
    function.__signature__ = signature(method)
    return function


class Stage:
    """A rule's directives, looked up in the catalogue by the name of the file that is asked for."""

    def __init__(self, stage):
        self.stage, self.script = stage, str(SCRIPTS / f"{stage}.py")
        for name in ("command", "inputs", "threads", "mem_mb", "runtime", "gpu"):
            setattr(self, name, with_known_signature(getattr(self, name)))
        # A cluster needs `--jobs`. Without it, groups would only clutter and slow a dry run.
        local = workflow.is_main_process and workflow.resource_settings.nodes is None
        self.group = None if local else self.cluster_group

    def job(self, wildcards):
        try:
            return catalogue.find(self.stage, wildcards.name)
        except UserError as error:
            raise WorkflowError(str(error)) from None

    def command(self, wildcards):
        # -P keeps the scripts' folder off the path, where its train.py would hide a user's.
        return [PYTHON, "-P", self.script, self.job(wildcards).description]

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

    def cluster_group(self, wildcards):
        # An attack shares a submission with its evaluation, which frees a temporary file at once.
        if self.stage == "train":
            return "short_train" if self.job(wildcards).short else None
        return "short_score" if self.job(wildcards).short else "score"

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
