rule figure:
    """Draw a figure, and write its numbers beside it."""
    input:
        unpack(FIGURE.inputs),
        outdated=FIGURE.outdated,
    output:
        pdf=f"{catalogue.folder}/{{name}}.pdf",
        png=f"{catalogue.folder}/{{name}}.png",
        csv=f"{catalogue.folder}/{{name}}.csv",
    log:
        f"logs/{catalogue.folder}/{{name}}.log",
    conda:
        ENVIRONMENT
    threads: FIGURE.threads
    resources:
        mem_mb=FIGURE.mem_mb,
        runtime=FIGURE.runtime,
    params:
        command=FIGURE.command,
    shell:
        RUN_JOB


rule figures:
    """All figures."""
    input:
        catalogue.outputs("figure"),
    localrule: True
