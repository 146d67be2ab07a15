"""Each shared idea is written in one place, and all other code goes through it."""

import re
import subprocess
import sys
from pathlib import Path

from project import ROOT

import codim

SOURCES = {path.relative_to(ROOT / "src/codim"): path.read_text() for path in (ROOT / "src/codim").rglob("*.py")}


def folders_with(pattern):
    return {path.parts[0] for path, text in SOURCES.items() if re.search(pattern, text)}


def count_of(pattern):
    return sum(len(re.findall(pattern, text)) for text in SOURCES.values())


def test_only_models_asks_which_wrapper_a_classifier_is():
    assert folders_with(r"isinstance\([^)]*\b(Network|Estimator|TorchProbe|OnnxModel|OnnxNetwork)\b") == {"models"}


def test_only_models_recognises_a_structure():
    assert folders_with(r"\b(Structure\(\"|traced_layers\(|decompose\()") == {"models"}


def test_one_function_runs_the_solvers_and_turns_attacks_into_a_radius():
    assert folders_with(r"\b(neighbor_radius|confirmed_radii|tree_radii)\(") == {"certify"}
    assert count_of(r"Radius\.between\(np\.zeros") == 1


def test_one_rule_tells_logits_from_probabilities():
    assert count_of(r"sums_to_one =") == 1 and count_of(r"\.sum\(1\), 1, atol") == 0


def test_no_control_flow_compares_an_errors_text():
    """Only the errors of h5py and pickle are searched for words, since their types do not tell the cause."""
    assert folders_with(r"str\(error\) (==|!=|in )") == set()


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


READERS = [
    path.read_text("utf-8") for name in ("datasets", "intake") for path in Path(*codim.__path__, name).glob("*.py")
]


def test_arrow_serves_only_for_the_footer_of_parquet():
    imports = [line for text in READERS for line in re.findall(r"^\s*(?:from|import) pyarrow.*", text, re.MULTILINE)]
    assert imports == ["from pyarrow import ArrowException, parquet"]


def test_one_call_parses_delimited_text():
    assert sum(text.count("read_csv(") for text in READERS) == 1
