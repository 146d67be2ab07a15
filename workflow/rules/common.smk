import os
import sys
from pathlib import Path

from snakemake.settings.types import DeploymentMethod

import codim
from codim.cache.watch import Watch

with Watch().imports():  # from their source, which is what the digests describe
    from codim.config import load_config, refuse_repeated_keys
    from codim.errors import UserError
    from codim.plan.artifact import SCRIPTS
    from codim.plan.directives import WorkflowRun, Stage
    from codim.jobs.warm import offer_warm_starts
    from codim.plan.directives import rerun_by_digest
    from codim.targets import catalogue_of

    try:
        for path in workflow.configfiles:
            refuse_repeated_keys(Path(path))
        catalogue = catalogue_of(load_config(config))
    except UserError as error:
        sys.exit(f"Error: {error}")

os.environ.update(CODIM_PYTHON=sys.executable)  # for the jobs, and the cluster profile's status command
ENVIRONMENT, JOB_PYTHON = str(SCRIPTS.parent / "envs" / "codim.yaml"), '"$CODIM_PYTHON"'
IN_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
if IN_CONDA:
    from codim.plan.directives import environment_file, python_command

    ENVIRONMENT, JOB_PYTHON = environment_file(), python_command()
# -P keeps the working folder from hiding a library. tee shows a long job's progress as it logs it.
RUN_SCRIPT = (
    f"NUMBA_NUM_THREADS={{threads}} {JOB_PYTHON} -P -m codim.jobs {{params.script:q}} {{log:q}} < {{params.job:q}} 2>&1"
    " | tee {log:q}"
)
rerun_by_digest(RUN_SCRIPT)  # a user's own rules keep all of Snakemake's triggers

# Jobs fork from one process that has loaded the libraries, unless they are to have conda's.
offer_warm_starts(workflow.is_main_process and not IN_CONDA)

# Numba caches compiled code beside its source, or at home. On a cluster both may be read-only.
if not os.access(Path(codim.__file__).parent, os.W_OK):
    os.environ.setdefault("NUMBA_CACHE_DIR", os.path.abspath(".snakemake/numba"))

# Jobs take turns on the card, unless `--resources gpu=N` says otherwise. The executor is not known yet,
# so the cluster profiles scope this limit to each submission.
if workflow.is_main_process and "gpu" not in workflow.global_resources:
    workflow.register_resource("gpu", 1)


wildcard_constraints:
    name="[^/]+",


this_run = WorkflowRun(
    catalogue,
    forced=lambda: workflow.dag_settings.forcerun,  # known only once the rules are read
    dry=lambda: workflow.dryrun or workflow.executor_plugin is None,  # `--dag` and its like have none
    bundled=not workflow.is_main_process or workflow.resource_settings.nodes is not None,  # a cluster needs `--jobs`
    main=workflow.is_main_process,
)
DATASET, TRAIN, ATTACK, EVALUATE = (Stage(this_run, name) for name in ("dataset", "train", "attack", "evaluate"))
FIGURE, REPORT, INTAKE, STUDY = (Stage(this_run, name) for name in ("figure", "report", "intake", "study"))
SVG, TEX = (Stage(this_run, name) for name in ("svg", "tex"))
