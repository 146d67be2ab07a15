"""The findings say what the verdicts and the tables say, and nothing of what the run did not test."""

import re
from html import unescape

import pandas as pd
import pytest
import test_claims
import test_spheres_claims
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from codim.papers.claim import CLOSE
from codim.papers.findings import TOPICS
from codim.papers.overview import overview
from codim.papers.report import reproduction_page
from codim.papers.statements import change, percent
from codim.papers.verdicts import CLAIMS, judge_claims
from codim.plots.page import csv_of

STATEMENTS = [statement for _, statements in TOPICS for statement in statements]


def tables_where(true):
    """Every claim is true, or every claim false, but for the theorem."""
    tables = test_claims.WORLDS[true] | test_spheres_claims.tables(agree=true, share_of_bound=0.7 if true else 0.2)
    curves, grids = tables["fig10"], tables["fig11"]
    return tables | {
        "adversaries": pd.concat([tables["adversaries"], curves.assign(adversary="cleverhans")]),
        "controls": pd.concat(
            [
                tables["controls"],
                *(curves.assign(optimizer=o, accuracy=0.25) for o in ("adam", "sgd")),
            ]
        ),
        "fig11": pd.concat([grids, grids.assign(kind="attack", accuracy=0.9)]),
        "spheres_relu": tables["spheres_relu"].assign(n_tested=10_000_000),
    }


def write_run(folder, tables, scale="paper"):
    scales = dict.fromkeys(tables, scale)
    judged = {name: judge_claims(tables, scales=scales, own=name == "checks") for name in ("claims", "checks")}
    for name, table in (tables | judged).items():
        (folder / f"{name}.csv").write_bytes(csv_of(table))
        Image.new("RGB", (4, 4)).save(folder / f"{name}.png")
    return overview(folder, list(tables))


def prose(said):
    return " ".join(f"{finding.headline} {finding.text}" for finding in said["findings"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = {true: tmp_path_factory.mktemp("run") for true in (True, False)}
    return {true: (folder, write_run(folder, tables_where(true))) for true, folder in folders.items()}


def test_every_sentence_turns_with_its_verdict(runs):
    agreeing, contrary = (prose(runs[true][1]).lower() for true in (True, False))
    assert not runs[True][1]["untested"]
    for statement in STATEMENTS:
        assert statement.yes.lower() in agreeing and statement.no.lower() not in agreeing
        if statement.id != "spheres-under-bound":
            assert statement.no.lower() in contrary and statement.yes.lower() not in contrary


def test_numbers_come_from_the_tables(runs):
    agreeing, contrary = (set(re.findall(r"\d[\d,.]*\d%?", prose(runs[true][1]))) for true in (True, False))
    assert {"90%", "60%", "68%", "25%", "78%", "10,000,000", "0.18"} <= agreeing
    assert {"99.5%", "99.8%", "52%", "0.70"} <= contrary - agreeing


def test_an_untested_claim_is_not_asserted(tmp_path):
    tables = {name: table for name, table in tables_where(True).items() if name in ("fig10", "spheres_relu")}
    said = write_run(tmp_path, tables, "shortened")
    assert [each.headline.startswith("This run does not test whether") for each in said["findings"]] == [
        False,
        *[True] * (len(TOPICS) - 1),
    ]
    assert "does not test whether ordinarily trained networks on Circles" in said["findings"][0].text
    assert "10,000,000" not in prose(said)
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
    assert all(each.headline.startswith("This run leaves open") for each in said["findings"])
    assert "%" not in prose(said)


def test_a_budget_that_the_run_left_out_drops_only_its_numbers(tmp_path):
    first = write_run(tmp_path, {"fig10": tables_where(True)["fig10"].query("epsilon != 0.9")})["findings"][0]
    assert first.headline.endswith("less robust.") and "%" not in first.text


@settings(derandomize=True)
@given(st.floats(0, 1), st.floats(0, 1))
def test_a_change_agrees_with_its_numbers(first, last):
    start, end = (float(percent(share)[:-1]) for share in (first, last))
    assert start == pytest.approx(100 * first, abs=0.501)
    assert (start == 0, start == 100) == (first == 0, first == 1)
    assert change(first, last).split()[0] == ("is" if start == end else "falls" if end < start else "rises")


def test_the_report_opens_with_prose_and_marks_close_verdicts(runs):
    folder, said = runs[True]
    names = [path.stem for path in folder.glob("*.png") if path.stem not in ("claims", "checks")]
    figures = [{"name": name, "title": name, "caption": "<b>", "settings": {}} for name in names]
    page = reproduction_page(folder, figures, digest="", footnotes=True).decode()
    assert page.index(said["findings"][-1].text[:30]) < page.index("<img ") < page.index("<table")
    close = sum(pd.read_csv(folder / f"{name}.csv")["close"].sum() for name in ("claims", "checks"))
    assert page.count(">close</em>") == close > 0 and CLOSE in unescape(page)
    assert len(re.findall(r'<tr>\s+<td><span class="verdict', page)) == len(CLAIMS)
    assert "<b>" not in page and "<br>'" not in unescape(page)
