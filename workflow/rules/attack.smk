rule attack:
    """Make adversarial examples for a batch of retrainings."""
    input:
        dataset=ATTACK.inputs("dataset", "intake"),
        networks=ATTACK.inputs("train"),
    output:
        examples="data/adversarial/{name}.h5",
    log:
        "logs/attack/{name}.log",
    group:
        ATTACK.group
    conda:
        ENVIRONMENT
    threads: ATTACK.threads
    resources:
        mem_mb=ATTACK.mem_mb,
        runtime=ATTACK.runtime,
        gpu=ATTACK.gpu,
    params:
        script=SCRIPTS / "attack.py",
        job=ATTACK.job,
    shell:
        RUN_SCRIPT


use rule attack as attack_large with:
    output:
        examples=temp("data/adversarial/temporary/{name}.h5"),


rule adversarial_examples:
    """All adversarial examples. The large files are evaluated and then removed."""
    input:
        catalogue.outputs("attack"),
    localrule: True
