"""codim: `snakemake figures/fig10.pdf --cores 8`. docs/figures.md lists the targets."""

from snakemake.utils import min_version

min_version("9.27")


configfile: "config/config.yaml"


include: "workflow/rules/common.smk"
include: "workflow/rules/datasets.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/attack.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/figures.smk"
include: "workflow/rules/prune.smk"


rule all:
    """Every figure."""
    input:
        rules.figures.input,
    default_target: True
    localrule: True
