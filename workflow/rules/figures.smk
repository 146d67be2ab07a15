rule figure:
    """Draw a figure, and write its numbers beside it."""
    input:
        evaluations=FIGURE.inputs("evaluate"),
        figures=FIGURE.inputs("figure"),
        outdated=FIGURE.outdated,
    output:
        pdf=report(update(f"{catalogue.folder}/{{name}}.pdf"), caption="../report/figure.rst", category="Figures"),
        png=update(f"{catalogue.folder}/{{name}}.png"),
        csv=report(update(f"{catalogue.folder}/{{name}}.csv"), caption="../report/figure.rst", category="Tables"),
    log:
        f"logs/{catalogue.folder}/{{name}}.log",
    benchmark:
        f"logs/{catalogue.folder}/{{name}}.tsv"
    localrule: True
    conda:
        ENVIRONMENT
    threads: FIGURE.threads
    resources:
        mem_mb=FIGURE.mem_mb,
        runtime=FIGURE.runtime,
    params:
        script=SCRIPTS / "figure.py",
        job=FIGURE.job,
        caption=FIGURE.caption,
    shell:
        RUN_SCRIPT


rule figures:
    """All figures."""
    input:
        catalogue.outputs("figure"),
    localrule: True
