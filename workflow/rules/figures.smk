rule figure:
    """Draw a figure, and write its numbers beside it."""
    input:
        unpack(FIGURE.inputs),
        outdated=FIGURE.outdated,
    output:
        pdf=report(f"{catalogue.folder}/{{name}}.pdf", caption="../report/figure.rst", category="Figures"),
        png=f"{catalogue.folder}/{{name}}.png",
        csv=report(f"{catalogue.folder}/{{name}}.csv", caption="../report/figure.rst", category="Tables"),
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
        command=FIGURE.command,
        caption=FIGURE.caption,
    shell:
        RUN_JOB


rule figures:
    """All figures."""
    input:
        catalogue.outputs("figure"),
    localrule: True
