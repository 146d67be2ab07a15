"""Write config/README.md from the config model, and docs/results.md from a finished default run."""

import json
import shutil
from pathlib import Path

import api_reference
import pandas as pd

from codim.config import Config
from codim.config.fields import keys_of
from codim.papers.verdicts import CLAIMS

ROOT = Path(__file__).parents[1]
GALLERY = {
    "fig10": "Figure 10: adversarial training on Planes",
    "adversaries": "The same, under three training adversaries",
    "certified": "The exact robustness of the networks and of 1-NN",
    "controls": "Controls",
    "architectures": "Codimension's cost on Circles, at other depths, widths and activations",
    "fig11": "Figure 11: denser grids, under BIM and exactly",
}
CONFIG_INTRODUCTION = """# Config

`config.yaml` is read on every run. To change keys for one command, add `--config retrainings=5 'training={epochs: 50}'`
after the target. A dotted name below, such as `training.epochs`, is the key `epochs` in the section `training`. An
unknown key or an impossible value stops the run before any job starts.

The other files here set [the scale of a run](../docs/workflow.md#scales), as in `--configfile config/smoke.yaml`.
`smoke.yaml` is tiny, `reference.yaml` is the run behind the published verdicts, and `full.yaml` has the papers'
recipes. [docs/figures.md](../docs/figures.md#terms) defines the terms that the table uses.

`make docs` generates this page from `src/codim/config/`.

| Key | Default | Meaning |
|---|---|---|
"""
RESULTS_INTRODUCTION = """# Results

The verdicts of a default-scale run, from `claims.csv` and `checks.csv` in `figures/`. `make docs` generates this page.

A claim has one or more parts, each measured with a 95% interval over retrainings or test points. A part holds if its
interval meets the criterion, fails if the interval lies wholly outside it, and is otherwise open. A value without an
interval is the same in every retraining, or was measured once.

| Verdict | When |
|---|---|
| reproduced | Every part holds |
| partly | Some part holds, and some part fails |
| not reproduced | Some part fails, and none holds |
| inconclusive | No part fails, and some part is open |
| untested | The run is below the scale that the claim speaks of, whichever way its numbers point |

The intervals are not corrected for multiple comparisons, and the criteria are our reading of the papers' words. A
verdict speaks of our settings: the caveats say what the papers leave unknown.
"""
PARTIAL_RUN = """
This run built only some of the figures, so {count} claims and checks are not listed. Those on
[MNIST](mnist.md#verdicts) and on [Adversarial Spheres](spheres.md#verdicts) are on their own pages.
"""
HEADINGS = {
    "conclusion": "Do the conclusions hold under a sound evaluation?",
    "number": "Do the reported results reproduce?",
}


def line(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |\n"


def config_reference() -> str:
    keys = keys_of(Config())
    return CONFIG_INTRODUCTION + "".join(line(f"`{key}`", f"`{json.dumps(value)}`", text) for key, value, text in keys)


def results(claims: pd.DataFrame, checks: pd.DataFrame) -> str:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in claims["verdict"].value_counts().items())
    text = f"{RESULTS_INTRODUCTION}\nOf {len(claims)} claims: {counts}.\n"
    if missing := len(CLAIMS) - len(claims) - len(checks):
        text += PARTIAL_RUN.format(count=missing)
    for aspect, heading in HEADINGS.items():
        text += f"\n## {heading}\n\n" + line("Verdict", "Claim", "Paper", "Criterion", "Measured") + line(*["---"] * 5)
        for row in claims[claims["aspect"] == aspect].to_dict("records"):
            claim = f"{row['claim']}<br><sub>{row['source']}. {row['caveat']}</sub>"
            text += line(row["verdict"], claim, row["paper"], row["criterion"], row["parts"].replace("; ", "<br>"))
    text += "\n## Our own checks\n\nThe papers claim none of this, so the answers are no verdict on them.\n\n"
    text += line("Answer", "Question", "Criterion for a yes", "Measured") + line(*["---"] * 4)
    for row in checks.to_dict("records"):
        question = f"{row['question']}<br><sub>{row['caveat']}</sub>"
        text += line(row["answer"], question, row["criterion"], row["parts"].replace("; ", "<br>"))
    pictures = [f"\n### {title}\n\n![{title}](gallery/{name}.png)\n" for name, title in GALLERY.items()]
    return text + "\n## Gallery\n" + "".join(pictures)


if __name__ == "__main__":
    api_reference.write()
    (ROOT / "config/README.md").write_text(config_reference(), encoding="utf-8")
    if (ROOT / "figures/claims.csv").exists():
        tables = (pd.read_csv(ROOT / f"figures/{name}.csv", keep_default_na=False) for name in ("claims", "checks"))
        (ROOT / "docs/results.md").write_text(results(*tables), encoding="utf-8")
        (ROOT / "docs/gallery").mkdir(exist_ok=True)
        for figure in GALLERY:
            shutil.copy(ROOT / f"figures/{figure}.png", ROOT / "docs/gallery")
