rule train:
    """Train a batch of retrainings."""
    input:
        dataset=TRAIN.inputs("dataset", "intake"),
    output:
        networks="data/models/{name}.h5",
    log:
        "logs/train/{name}.log",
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
        script=SCRIPTS / "train.py",
        job=TRAIN.job,
    shell:
        RUN_SCRIPT


rule models:
    """All trained networks."""
    input:
        catalogue.outputs("train"),
    localrule: True
