rule page:
    """Gather the verdicts and every figure into one self-contained page."""
    input:
        unpack(REPORT.inputs),
        outdated=REPORT.outdated,
    output:
        html=f"{catalogue.folder}/{{name,report}}.html",
    log:
        f"logs/{catalogue.folder}/{{name}}.log",
    benchmark:
        f"logs/{catalogue.folder}/{{name}}.tsv"
    localrule: True
    conda:
        ENVIRONMENT
    threads: REPORT.threads
    resources:
        mem_mb=REPORT.mem_mb,
        runtime=REPORT.runtime,
    params:
        command=REPORT.command,
    shell:
        RUN_JOB
