from codim.studies.sources import FOLDER as STUDIES


rule intake:
    """Read and check a user's data."""
    output:
        dataset="data/studies/{name}.h5",
    log:
        "logs/intake/{name}.log",
    conda:
        ENVIRONMENT
    threads: INTAKE.threads
    resources:
        mem_mb=INTAKE.mem_mb,
        runtime=INTAKE.runtime,
    params:
        script=SCRIPTS / "intake.py",
        job=INTAKE.job,
    shell:
        RUN_SCRIPT


rule study:
    """Write a study's page, with its tables and plots beside it."""
    input:
        dataset=STUDY.inputs("intake"),
        evaluations=STUDY.inputs("evaluate"),
        outdated=STUDY.outdated,
    output:
        html=update(f"{STUDIES}/{{name}}/report.html"),
        # The old page stays until the new one is whole, so only this shows that a cluster job got to its end.
        ended=temp(touch("logs/study/{name}.ended")),
    log:
        "logs/study/{name}.log",
    conda:
        ENVIRONMENT
    threads: STUDY.threads
    resources:
        mem_mb=STUDY.mem_mb,
        runtime=STUDY.runtime,
    params:
        script=SCRIPTS / "study.py",
        job=STUDY.job,
    shell:
        RUN_SCRIPT


rule studies:
    """All studies in the config."""
    input:
        [f"{STUDIES}/{name}/report.html" for name in catalogue.studies],
    localrule: True
