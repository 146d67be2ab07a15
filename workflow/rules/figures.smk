rule figure:
    """Draw a figure, and write its numbers beside it."""
    input:
        evaluations=FIGURE.inputs("evaluate"),
        figures=FIGURE.inputs("figure"),
        outdated=FIGURE.outdated,
    output:
        pdf=report(update(f"{catalogue.folder}/{{name}}.pdf"), caption="../report/figure.rst", category="Figures"),
        png=update(f"{catalogue.folder}/{{name}}.png"),
        csv=report(update(f"{catalogue.folder}/{{name}}.csv"), caption="../report/figure.rst", category="Tables"),
    log:
        f"logs/{catalogue.folder}/{{name}}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: FIGURE.threads
    resources:
        mem_mb=FIGURE.mem_mb,
        runtime=FIGURE.runtime,
    params:
        script=SCRIPTS / "figure.py",
        job=FIGURE.job,
        caption=FIGURE.caption,
    shell:
        RUN_SCRIPT


rule figure_svg:
    """Draw a figure as SVG."""
    input:
        evaluations=SVG.inputs("evaluate"),
        figures=SVG.inputs("figure"),
        outdated=SVG.outdated,
    output:
        svg=update(f"{catalogue.folder}/{{name}}.svg"),
    log:
        f"logs/{catalogue.folder}/{{name}}.svg.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        script=SCRIPTS / "figure.py",
        job=SVG.job,
    shell:
        RUN_SCRIPT


rule verdicts_tex:
    """Write the verdicts as a LaTeX table."""
    input:
        figures=TEX.inputs("figure"),
        outdated=TEX.outdated,
    output:
        tex=update(f"{catalogue.folder}/{{name}}.tex"),
    log:
        f"logs/{catalogue.folder}/{{name}}.tex.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        script=SCRIPTS / "tex.py",
        job=TEX.job,
    shell:
        RUN_SCRIPT


rule figures:
    """All figures."""
    input:
        catalogue.outputs("figure"),
    localrule: True
