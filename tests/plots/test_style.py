"""Figures for a paper: their look, their formats, and what they record."""

import json
import re
import shutil
import subprocess
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree

import h5py
import matplotlib as mpl
import pandas as pd
import pytest
from PIL import Image

from codim.cache import store
from codim.config import Config
from codim.errors import UserError
from codim.papers.report import escape_latex, verdict_table
from codim.papers.verdicts import CLAIMS
from codim.plan.catalogue import Presentation
from codim.plots.page import figure_files
from codim.plots.style import COLOURS, legend_below, panels, series_style
from codim.provenance import commit, provenance


def drawn(name="a.svg", record=None, **style):
    """The files, the figure, and its axes."""
    figures = []

    def draw(table):
        figure, ((ax,),) = panels()
        lines = {f"A long label, number {index}": ax.plot([0, 1], **series_style(index))[0] for index in range(4)}
        ax.set(xlabel="Budget ε (L∞)", title="$x_1$")
        legend_below(figure, lines, 4)
        figures.append(figure)
        return figure

    files = figure_files(pd.DataFrame({"a": [1]}), draw, Path(name), ["A <note> & ε."], "0" * 12, style, record)
    return {path.suffix: content for path, content in files.items()}, figures[0], figures[0].axes[0]


@pytest.mark.filterwarnings("error")
def test_width_font_and_footnotes():
    files, figure, ax = drawn("a.pdf", width=3.25, font="STIXGeneral", font_size=7, footnotes=False)
    assert float(re.search(rb"MediaBox \[ 0 0 ([\d.]+)", files[".pdf"])[1]) == pytest.approx(3.25 * 72)
    assert all(b"STIX" in name for name in re.findall(rb"/BaseFont /(\S+)", files[".pdf"]))
    assert ax.xaxis.label.get_size() == pytest.approx(7)
    assert not figure.texts
    assert json.loads(Image.open(BytesIO(files[".png"])).info["Description"])["notes"] == ["A <note> & ε."]


def test_a_sheet_beats_our_look_and_the_config_beats_the_sheet(tmp_path):
    sheet = tmp_path / "paper.mplstyle"
    lines = "axes.prop_cycle: cycler(color='rg')", "font.size: 12", "figure.figsize: 5, 9", "axes.spines.top: True"
    sheet.write_text("\n".join([*lines, "text.usetex: True", "backend: qtagg"]))
    _, figure, ax = drawn(sheets=[sheet])
    assert [line.get_color() for line in ax.lines] == list("rgrg")
    assert (figure.get_figwidth(), ax.xaxis.label.get_size()) == pytest.approx((5, 12))
    assert ax.spines["top"].get_visible()
    assert not ax.spines["right"].get_visible()
    assert drawn(sheets=[sheet], width=4)[1].get_figwidth() == 4


def test_an_svg_is_the_same_whatever_style_the_process_has():
    files, _, ax = drawn(record={"codim": "9.9"})
    with mpl.rc_context({"axes.facecolor": "red", "hatch.color": "red", "lines.linestyle": ":"}):
        assert drawn(record={"codim": "9.9"})[0] == files
    assert ax.lines[1].get_color() == COLOURS[1]
    description = ElementTree.fromstring(files[".svg"]).find(".//{*}description").text
    assert json.loads(description) == {"codim": "9.9", "notes": ["A <note> & ε."]}


def test_a_missing_font_is_no_silent_fallback():
    with pytest.raises(UserError, match=r"style\.font: Matplotlib finds no font Nonesuch\. It has .*DejaVu Serif"):
        drawn(font="Nonesuch")


def test_the_record_has_what_differs_and_no_private_place(tmp_path):
    mnist = {"folder": "/secret", "mirrors": ["https://secret"], "robust": {"checkpoint": "/secret/w.pt", "epochs": 8}}
    config = Config(retrainings=20, training={"epochs": 3}, mnist=mnist, studies={"secret": {"data": "secret.csv"}})
    with store.create(tmp_path / "old.h5", "evaluation", {}) as file:
        file.attrs["versions"] = json.dumps({"torch": "1.0"})
    record = provenance(Presentation(config).changed, [tmp_path / "old.h5"])
    assert record["settings"] == {"training.epochs": 3, "mnist.robust.checkpoint": "w.pt"}
    assert record["computed_with"] == {"torch": ["1.0"]}
    assert record["libraries"]["matplotlib"] == mpl.__version__


def test_the_record_names_the_hardware_that_computed_the_inputs(tmp_path):
    paths = [tmp_path / f"{name}.h5" for name in ("here", "elsewhere", "unrecorded")]
    for path in paths:
        with store.create(path, "evaluation", {}):
            pass
    with h5py.File(paths[1], "r+") as elsewhere, h5py.File(paths[2], "r+") as unrecorded:
        elsewhere.attrs["hardware"] = "Abacus"
        del unrecorded.attrs["hardware"]
    assert provenance({}, paths[1:])["computed_on"] == ["Abacus"]
    assert len(set(provenance({}, paths)["computed_on"]) - {""}) == 2


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_commit_says_whether_the_code_was_edited(tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    (source := tmp_path / "src/codim/a.py").parent.mkdir(parents=True)
    source.touch()
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first", "--no-gpg-sign", "--no-verify")
    (tmp_path / "notes.txt").touch()
    assert commit(tmp_path) == git("rev-parse", "HEAD")
    source.write_text("edited = True")
    assert commit(tmp_path) == git("rev-parse", "HEAD") + "-dirty"


def test_text_stays_text_in_latex():
    assert escape_latex(r"95% of a_b & \x") == r"95\% of a\_b \& \textbackslash{}x"
    assert escape_latex("Λ₂ < -1, 1-NN") == r"${\Lambda}$\textsubscript{2} ${<}$ ${-}$1, 1-NN"


def test_every_claim_can_be_set_in_plain_latex():
    words = [{"claim": claim.claim, "source": claim.source, "criterion": claim.criterion} for claim in CLAIMS]
    table = pd.DataFrame(words).assign(measured=0.5, low=0.25, high=0.75, verdict="partly")
    text = verdict_table(table, [])
    assert text.isascii()
    assert verdict_table(table.assign(close=table.index == 0), []).count("partly (close)") == 1
    rows = [line for line in text.splitlines() if line.endswith(r"0.5 {[}0.25, 0.75{]} & partly \\ \addlinespace")]
    assert [len(re.findall(r"(?<!\\)&", row)) for row in rows] == [3] * len(CLAIMS)


@pytest.mark.parametrize("notes", [[], ["A note."]])
def test_long_labels_do_not_widen_a_narrow_figure(notes):
    label, figures = "Training adversary “pgd”, $a + b$, 2 hidden layers, 100 units, leaky ReLU", []

    def draw(table):
        figure, axes = panels(1, 2, height=4)
        for ax in axes.flat:
            ax.set(title=label, xlabel=label)
        legend_below(figure, {label: ax.plot([0, 1])[0]}, 2)
        figures.append(figure)
        return figure

    files = figure_files(pd.DataFrame({"a": [1]}), draw, Path("a.pdf"), notes, "0" * 12, {"width": 3.25})
    assert float(re.search(rb"MediaBox \[ 0 0 ([\d.]+)", files[Path("a.pdf")])[1]) == pytest.approx(3.25 * 72)
    title = figures[0].axes[0].get_title()
    assert "$a + b$" in title and title.replace("\n", " ") == label
