rule prune:
    """List the cached files that this config does not use."""
    log:
        "logs/prune.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=prune_command(),
    shell:
        RUN_JOB


use rule prune as prune_remove with:
    log:
        "logs/prune_remove.log",
    params:
        command=prune_command("--remove"),
