rule train:
    """Train a batch of retrainings."""
    input:
        unpack(TRAIN.inputs),
    output:
        networks="data/models/{name}.h5",
    log:
        "logs/train/{name}.log",
    benchmark:
        "logs/train/{name}.tsv"
    group:
        TRAIN.group
    conda:
        ENVIRONMENT
    threads: TRAIN.threads
    resources:
        mem_mb=TRAIN.mem_mb,
        runtime=TRAIN.runtime,
        gpu=TRAIN.gpu,
    params:
        command=TRAIN.command,
    shell:
        RUN_JOB


rule models:
    """All trained networks."""
    input:
        catalogue.outputs("train"),
    localrule: True
