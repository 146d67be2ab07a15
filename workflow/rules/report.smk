rule page:
    """Gather the verdicts and every figure into one self-contained page."""
    input:
        figures=REPORT.inputs("figure"),
        outdated=REPORT.outdated,
    output:
        html=update(f"{catalogue.folder}/{{name,report}}.html"),
    log:
        f"logs/{catalogue.folder}/{{name}}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: REPORT.threads
    resources:
        mem_mb=REPORT.mem_mb,
        runtime=REPORT.runtime,
    params:
        script=SCRIPTS / "report.py",
        job=REPORT.job,
    shell:
        RUN_SCRIPT
