rule prune:
    """List the cached files that this config does not use."""
    input:
        [],
    log:
        "logs/prune.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        unused=lambda wildcards: [str(path) for path in catalogue.unused()],
        action="",
    shell:
        "{PYTHON:q} {SCRIPTS:q}/prune.py {params.action} -- {params.unused:q} | tee {log:q}"


use rule prune as prune_remove with:
    params:
        unused=lambda wildcards: [str(path) for path in catalogue.unused()],
        action="--remove",
