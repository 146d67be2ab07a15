"""A study has one list of steps, which the planner reads without torch."""

import re
import subprocess
import sys

from project import ROOT


def test_the_runner_in_memory_names_no_step_of_its_own():
    source = (ROOT / "src/codim/studies/notebook.py").read_text()
    assert "study_steps(" in source
    assert not re.search(r"\b(survey|figure_nine|natural_and_robust|in_extra_dimensions|given_radii)\b", source)


def test_listing_a_studys_steps_imports_no_torch():
    code = (
        "import sys, codim.cli; from codim.config.study import Study; from codim.studies.plan import study_steps\n"
        "study = Study(data='rows.csv', model='net:build', harden=True, codims=[0])\n"
        "print([step.name for step in study_steps(study, {'a': True, 'b': False}, None, 'cpu', 'cpu')])\n"
        "print('torch' in sys.modules)"
    )
    names = ["survey", "exact", "model a", "model a-hardened", "model b", "embedding"]
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{names}\nFalse\n"
