"""Each of the shared types is made in one place, and all other code goes through it."""

import re

from project import ROOT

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
    assert folders_with(r"str\(error\) (==|!=|in )") == set()
