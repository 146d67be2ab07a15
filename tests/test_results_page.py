"""`make docs` publishes a reference run only if the present code would make the same files."""

import json
import re
import runpy
import shutil
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from project import ROOT

from codim.cache.files import Ledger
from codim.errors import UserError
from codim.papers.verdicts import judge_claims
from codim.results.folder import config_values, plan_targets

SCRIPT = runpy.run_path(str(ROOT / "docs/results_page.py"))
PART = ["figures=[fig1,fig10]"]
RECORD = {"codim": "9.9", "commit": "abc123", "computed_on": ["Abacus 3000"], "computed_with": {"torch": ["1.0"]}}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A checkout whose reference run has made-up files under their right digests."""
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "config", folder / "config")
    shared = {"status": "ok", "classifier": "network", "kind": "exact", "attack": "bim", "optimizer": "adam"}
    fig10 = pd.DataFrame(
        {**shared, "codim": codim, "seed": seed, "epsilon": 0.9, "accuracy": accuracy, "n_points": 100}
        for codim, accuracy in ((1, 0.87), (500, 0.43))
        for seed in range(3)
    )
    tables = {"fig1": pd.DataFrame({"x": [1]}), "fig10": fig10}
    scales = dict.fromkeys(tables, "paper")
    tables |= {name: judge_claims(tables, scales=scales, own=name == "checks") for name in ("claims", "checks")}
    picture, description = BytesIO(), PngInfo()
    description.add_text("Description", json.dumps(RECORD))
    Image.new("RGB", (2800, 20), "white").save(picture, "png", pnginfo=description)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        catalogue = plan_targets(config_values([Path(SCRIPT["CONFIG"])], {"figures": ["fig1", "fig10"]}))
        for name, made in catalogue.page.inputs.items():
            contents = b"pdf", picture.getvalue(), tables[name].to_csv(index=False).encode()
            Ledger(Path(made.path)).publish(made.digest, dict(zip(made.paths, contents, strict=True)))
    return folder


@pytest.fixture
def checkout(built, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("docs/gallery").mkdir(parents=True)
    for name in ("docs/results.md", "docs/gallery/torus.png"):
        Path(name).write_text("earlier")


def test_the_page_is_of_the_run_and_names_it(checkout):
    SCRIPT["write"]([], PART)
    page, gallery = (Path(f"docs/{name}.md").read_text(encoding="utf-8") for name in ("results", "gallery"))
    opening = page.partition("](gallery/fig10.png)")[0]
    (headline,) = re.findall(r"^\| \*\*.*", opening, re.MULTILINE)
    assert headline.startswith("| **reproduced** | On Planes, Adam's") and "adam: 0.44 [" in headline
    assert "snakemake --configfile config/reference.yaml --config 'figures=[fig1,fig10]' --cores all" in page
    assert "replace some of that file's settings" in page and "](#what-stays-untested)" in page
    assert "on Abacus 3000, with torch 1.0, by codim 9.9 at commit `abc123`" in page
    assert "- The mean distance to an error is 0.18." in page.partition("What stays untested")[2]
    assert re.findall(r"\]\(gallery/(\w+)\.png", gallery) == ["fig1", "fig10", "claims", "checks"]
    assert set(re.findall(r"gallery\.md#([\w-]+)", page)) == {"figure-10"} and "\n## Figure 10\n" in gallery
    with Image.open("docs/gallery/fig10.png") as picture:
        assert (picture.width, picture.mode) == (1400, "P")
    assert Path("docs/gallery/torus.png").read_text() == "earlier"


@pytest.mark.parametrize(
    ("overrides", "edited", "message"),
    [
        ([*PART, "retrainings=19"], None, "fig10.pdf is stale"),
        (["figures=[fig1,fig9,fig10]"], None, "fig9.pdf is not built"),
        (PART, "fig10.csv", "fig10.pdf has a file that was changed"),
        (["figures"], None, "name=value"),
    ],
)
def test_other_files_are_refused(checkout, overrides, edited, message):
    if edited:
        Path("figures/reference", edited).write_text("accuracy\n1\n")
    with pytest.raises(UserError, match=message) as refusal:
        SCRIPT["write"]([], overrides)
    assert "fig1.pdf" not in str(refusal.value)
    assert Path("docs/results.md").read_text() == "earlier" and not Path("docs/gallery/fig10.png").exists()


def test_without_a_run_the_page_stays(checkout):
    Path("elsewhere.yaml").write_text("run: other")
    said = SCRIPT["write"](["elsewhere.yaml"])
    assert "figures/other holds no run" in said and "config/reference.yaml elsewhere.yaml" in said
    assert Path("docs/results.md").read_text() == "earlier"


def test_a_shrunken_figure_keeps_its_look(tmp_path):
    SCRIPT["shrink"](original := ROOT / "docs/gallery/torus.png", tmp_path / "copy.png")
    with Image.open(original) as before, Image.open(tmp_path / "copy.png") as after:
        assert np.abs(np.asarray(before.convert("RGB"), int) - np.asarray(after.convert("RGB"))).mean() < 2


def test_the_gallery_is_under_5_mb_and_has_what_the_manual_shows():
    pictures = {path.name: path.stat().st_size for path in (ROOT / "docs/gallery").iterdir()}
    manual = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    assert sum(pictures.values()) < 5_000_000
    assert {"torus.png"} <= set(re.findall(r"gallery/(\w+\.png)", manual)) <= set(pictures)
