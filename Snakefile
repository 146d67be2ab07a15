# codim: `snakemake figures/fig10.pdf --cores 8`. docs/figures.md lists the targets.

import os

from snakemake.utils import min_version

min_version("9.27")


if os.path.exists("config/config.yaml"):

    configfile: "config/config.yaml"


report: "workflow/report/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/datasets.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/attack.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/figures.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/studies.smk"
include: "workflow/rules/prune.smk"


# Every figure, the verdicts and the report.
rule all:
    default_target: True
    input:
        catalogue.page.path,
    localrule: True
