"""The report says what the verdicts say, and what the run did not test."""

import re
from html import unescape

import pandas as pd
import pytest
import test_claims
import test_spheres_claims
from PIL import Image

from codim.papers.claim import CLOSE
from codim.papers.report import HEADLINES, overview, reproduction_page
from codim.papers.verdicts import CLAIMS, judge_claims
from codim.plots.page import csv_of


def tables_where(true):
    """Every claim is true, or every claim false, but for the theorem."""
    return test_claims.WORLDS[true] | test_spheres_claims.tables(agree=true, share_of_bound=0.7 if true else 0.2)


def write_run(folder, tables, scale="paper"):
    scales = dict.fromkeys(tables, scale)
    judged = {name: judge_claims(tables, scales=scales, own=name == "checks") for name in ("claims", "checks")}
    for name, table in (tables | judged).items():
        (folder / f"{name}.csv").write_bytes(csv_of(table))
        Image.new("RGB", (4, 4)).save(folder / f"{name}.png")
    return overview(folder, list(tables))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = {true: tmp_path_factory.mktemp("run") for true in (True, False)}
    return {true: (folder, write_run(folder, tables_where(true))) for true, folder in folders.items()}


def test_the_headlines_are_the_same_claims_whatever_their_verdicts(runs):
    agreeing, contrary = (runs[true][1]["headlines"] for true in (True, False))
    claims = {claim.id: claim.claim for claim in CLAIMS}
    for rows in (agreeing, contrary):
        assert [row["claim"] for row in rows] == [claims[name] for name in HEADLINES]
    assert {row["label"] for row in agreeing} == {"reproduced", "yes"}
    assert {row["label"] for row in contrary} == {"not reproduced", "no"}
    (part,) = agreeing[HEADLINES.index("spheres-errors-are-near")]["parts"]
    assert float(part.split()[0]) == pytest.approx(0.18 / 1.25, abs=0.002)


def test_an_untested_claim_is_not_asserted(tmp_path):
    tables = {name: table for name, table in tables_where(True).items() if name in ("fig10", "spheres_relu")}
    said = write_run(tmp_path, tables, "shortened")
    assert [row["label"] for row in said["headlines"]] == ["reproduced", *["untested"] * 3]
    reasons = " ".join(said["untested"])
    assert "takes: the paper's amounts of training and testing." in reasons and "takes: fig15 and fig9." in reasons
    assert sum(map(sum, said["counts"].values())) == sum(claim.aspect != "check" for claim in CLAIMS)


def test_a_run_with_one_robust_network_and_short_low_dimensions_says_what_it_lacks(tmp_path):
    tables = tables_where(True)
    relu = tables["spheres_relu"]
    short = relu.assign(training_points=relu["training_points"].mask(relu["dimension"] < 100, 500_000))
    alone = {name: tables[name][~(tables[name]["seed"] > 0)] for name in ("fig13", "fig17")}
    said = write_run(tmp_path, tables | alone | {"spheres_relu": short})
    keys = [re.search(r"config key ([\w.]+)", reason)[1] for reason in said["untested"]]
    assert keys == [*["mnist.retrainings"] * 6, "spheres.long_dimensions"]
    notes = {row["claim"]: row["note"] for group in said["groups"] for row in group["rows"]}
    assert "over one network's test images" in notes["Under BIM, 1-NN is far more accurate than the natural network."]
    assert "Scale: paper" not in notes["Below 100 dimensions the attack fails."]
    assert all(claim.takes for claim in CLAIMS if claim.enough)


def test_a_run_without_claims_and_one_that_diverged(tmp_path):
    assert len(write_run(tmp_path, {"fig1": pd.DataFrame({"x": [1]})})["untested"]) == len(CLAIMS)
    diverged = dict.fromkeys(tables_where(True), pd.DataFrame({"seed": [0], "status": "diverged"}))
    said = write_run(tmp_path, diverged)
    assert {row["verdict"] for row in said["headlines"]} == {"inconclusive"}
    assert {part for row in said["headlines"] for part in row["parts"]} == {"not measured open"}


def test_the_report_opens_with_the_headlines_and_marks_close_verdicts(runs):
    folder, said = runs[True]
    names = [path.stem for path in folder.glob("*.png") if path.stem not in ("claims", "checks")]
    figures = [{"name": name, "title": name, "caption": "<b>", "settings": {}} for name in names]
    page = reproduction_page(folder, figures, digest="", footnotes=True).decode()
    opening, _, page = page.partition("<img ")
    assert opening.count('<td><span class="verdict') == len(HEADLINES)
    assert all(part in unescape(opening) for row in said["headlines"] for part in [row["claim"], *row["parts"]])
    close = sum(pd.read_csv(folder / f"{name}.csv")["close"].sum() for name in ("claims", "checks"))
    assert page.count(">close</em>") == close > 0 and CLOSE in unescape(page)
    assert len(re.findall(r'<tr>\s+<td><span class="verdict', page)) == len(CLAIMS)
    assert "<b>" not in page and "<br>'" not in unescape(page)
