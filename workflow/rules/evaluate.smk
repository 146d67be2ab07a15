rule evaluate:
    """Score the networks and 1-NN, or take another measure of a batch of retrainings."""
    input:
        unpack(EVALUATE.inputs),
    output:
        table="data/evaluations/{name}.h5",
    log:
        "logs/evaluate/{name}.log",
    benchmark:
        "logs/evaluate/{name}.tsv"
    # Going first frees each temporary file of examples before the next is made.
    priority: 1
    group:
        EVALUATE.group
    conda:
        ENVIRONMENT
    threads: EVALUATE.threads
    resources:
        mem_mb=EVALUATE.mem_mb,
        runtime=EVALUATE.runtime,
        gpu=EVALUATE.gpu,
    params:
        command=EVALUATE.command,
    shell:
        RUN_JOB


rule evaluations:
    """All evaluation tables."""
    input:
        catalogue.outputs("evaluate"),
    localrule: True
