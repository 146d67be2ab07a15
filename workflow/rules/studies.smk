from codim.study.sources import FOLDER as STUDIES
from codim.study.sources import check_name_is_free

INTAKE, STUDY = Stage("intake"), Stage("study")

try:
    for study_name, study_page in catalogue.studies.items():
        check_name_is_free(study_name, study_page.settings["key"])
except UserError as error:
    sys.exit(f"Error: {error}")


rule intake:
    """Read and check a user's data."""
    output:
        dataset="data/studies/{name}.h5",
    log:
        "logs/intake/{name}.log",
    benchmark:
        "logs/intake/{name}.tsv"
    conda:
        ENVIRONMENT
    threads: INTAKE.threads
    resources:
        mem_mb=INTAKE.mem_mb,
        runtime=INTAKE.runtime,
    params:
        command=INTAKE.command,
    shell:
        RUN_JOB


rule study:
    """Write a study's page, with its tables and plots beside it."""
    input:
        unpack(STUDY.inputs),
        outdated=STUDY.outdated,
    output:
        html=f"{STUDIES}/{{name}}/report.html",
    log:
        "logs/study/{name}.log",
    benchmark:
        "logs/study/{name}.tsv"
    conda:
        ENVIRONMENT
    threads: STUDY.threads
    resources:
        mem_mb=STUDY.mem_mb,
        runtime=STUDY.runtime,
    params:
        command=STUDY.command,
    shell:
        RUN_JOB


rule studies:
    """All studies in the config."""
    input:
        [page.path for page in catalogue.studies.values()],
    localrule: True
