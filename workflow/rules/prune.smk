RUN_PRUNE = (
    f"printf %s {{params.unused:q}} | {JOB_PYTHON} -P {{params.script:q}} {{params.option}} 2>&1 | tee {{log:q}}"
)


rule prune:
    """List the cached files that this config does not use."""
    log:
        "logs/prune.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        script=SCRIPTS / "prune.py",
        unused=this_run.unused,
        option="",
    shell:
        RUN_PRUNE


rule prune_remove:
    """Delete the cached files that this config does not use, those of other configs and studies included."""
    log:
        "logs/prune_remove.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        script=SCRIPTS / "prune.py",
        unused=this_run.unused,
        option="--remove",
    shell:
        RUN_PRUNE
