"""A figure's look and its measurements stay apart, so that a restyle recomputes nothing."""

import re

from project import ROOT


def test_no_module_both_plots_and_measures():
    sources = {
        file: file.read_text()
        for package in ("papers", "comparisons", "plots")
        for file in (ROOT / "src/codim" / package).rglob("*.py")
    }
    plots = {file for file, text in sources.items() if re.search("^(from|import) matplotlib", text, re.MULTILINE)}
    measures = {file for file, text in sources.items() if re.search(r"import .*\b(Trial|torch)\b", text)}
    assert plots and measures and not plots & measures
