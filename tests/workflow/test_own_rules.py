"""A user's own rules rerun as in any Snakemake workflow, and codim's only when their digests change."""

import re

import pytest
from project import ROOT, Project

from codim.cli import main

OWN = """

rule by_params:
    output: "params.txt"
    params: eps=0.8
    shell: "echo {params.eps} > {output}"

rule by_shell:
    output: "shell.txt"
    shell: "echo old > {output}"

rule by_input:
    input: "config/smoke.yaml"
    output: "input.txt"
    shell: "echo {input} > {output}"

rule by_environment:
    output: "environment.txt"
    envmodules: "tool/1"
    shell: "touch {output}"

rule unchanged:
    output: "unchanged.txt"
    shell: "touch {output}"
"""
TARGETS = "params.txt", "shell.txt", "input.txt", "environment.txt", "unchanged.txt"
EDITS = {"eps=0.8": "eps=0.5", "echo old": "echo new", "smoke.yaml": "full.yaml", "tool/1": "tool/2"}
CHANGED = dict.fromkeys(["by_params", "by_shell", "by_input", "by_environment"], 1)


@pytest.mark.parametrize("how", ["init", pytest.param("module", marks=pytest.mark.slow)])
def test_own_rules_keep_every_trigger(tmp_path, how):
    project, snakefile = Project(tmp_path), tmp_path / "Snakefile"
    if how == "init":
        snakefile.unlink()
        main(["init", str(tmp_path)])
    else:
        snakefile.write_text(re.search(r"# Snakefile\n.*?(?=```)", (ROOT / "docs/extending.md").read_text(), re.S)[0])
    snakefile.write_text(snakefile.read_text() + OWN)
    project.run(*TARGETS, "--cores", 1)
    for old, new in EDITS.items():
        project.edit("Snakefile", old, new)
    assert project.planned(*TARGETS) == CHANGED
    if how == "module":
        for profile in ("slurm", "cluster"):
            assert project.planned(*TARGETS, "--profile", f"profiles/{profile}") == CHANGED


@pytest.mark.slow
def test_codims_rules_ignore_snakemakes_records(tmp_path):
    project, figure = Project(tmp_path / "first"), "figures/fig10.pdf"
    project.run(figure, "--cores", 1)
    project.folder = project.folder.rename(tmp_path / "moved")  # with its records
    project.edit("workflow/rules/common.smk", " | tee {log:q}", " | cat | tee {log:q}")
    project.edit(
        "workflow/rules/train.smk", "    params:\n", '    envmodules:\n        "x"\n    params:\n        x=1,\n'
    )
    project.edit("workflow/rules/evaluate.smk", "    input:\n", '    input:\n        ancient("Snakefile"),\n')
    assert project.planned(figure, "--cores", 2) == {}
    assert project.planned(figure, "--profile", "profiles/cluster", "--config", "device=cuda") == {}
    project.edit("workflow/rules/common.smk", "rerun_by_digest(RUN_SCRIPT)", "pass")
    assert project.planned(figure) != {}
