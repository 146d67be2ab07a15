rule evaluate:
    """Score the networks and 1-NN, or take another measure of a batch of retrainings."""
    input:
        dataset=EVALUATE.inputs("dataset", "intake"),
        networks=EVALUATE.inputs("train"),
        examples=EVALUATE.inputs("attack"),
        evaluations=EVALUATE.inputs("evaluate"),
    output:
        table="data/evaluations/{name}.h5",
    log:
        "logs/evaluate/{name}.log",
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
        script=SCRIPTS / "evaluate.py",
        job=EVALUATE.job,
    shell:
        RUN_SCRIPT


rule evaluations:
    """All evaluation tables."""
    input:
        catalogue.outputs("evaluate"),
    localrule: True
