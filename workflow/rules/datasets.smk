rule dataset:
    """Sample a manifold, or read a published dataset."""
    output:
        dataset="data/datasets/{name}.h5",
    log:
        "logs/dataset/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: DATASET.threads
    resources:
        mem_mb=DATASET.mem_mb,
        runtime=DATASET.runtime,
    params:
        script=SCRIPTS / "dataset.py",
        job=DATASET.job,
    shell:
        RUN_SCRIPT


rule datasets:
    """All datasets."""
    input:
        catalogue.outputs("dataset"),
    localrule: True
