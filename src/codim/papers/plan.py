"""The verdicts and the page that gathers all figures."""

import re
from pathlib import Path

from codim.cache.digests import templates
from codim.plan.artifact import Artifact, Published, call
from codim.plan.catalogue import Presentation


def verdict_figures(figures: dict[str, Published], folder: str) -> dict[str, Published]:
    """The verdicts on the papers' claims, and the answers to our own checks."""
    scales = {name: figure.scale for name, figure in figures.items()}
    shapes = "Circles: a result as the paper measured it. Squares: its conclusion, under a sound evaluation."
    untested = "Untested: the run is below the scale that it speaks of, or has other settings."
    return {
        name: Published(
            "figure",
            name,
            {
                "draw": call("codim.papers.verdict_plot:verdict_chart"),
                "summarize": call("codim.papers.verdicts:judge_claims", scales=scales, own=name == "checks"),
                "notes": [note, untested],
            },
            dict(figures),
            folder=folder,
            caption=f"{caption} The CSV has the criteria and the measurements.",
        )
        for name, caption, note in (
            ("claims", "The verdict on each empirical claim.", shapes),
            ("checks", "The answers to our own questions.", "Our own questions: the papers claim none of this."),
        )
    }


def page(figures: dict[str, Published], folder: str, shown: Presentation) -> Published:
    described = [
        {"name": name, "title": title(name), "caption": figure.caption, "settings": figure.used_settings}
        for name, figure in figures.items()
    ]
    settings = {"figures": described, "templates": templates(Path(__file__).with_name("report.html"))}
    verdicts = {name: shown.figure(made) for name, made in verdict_figures(figures, folder).items()}
    inputs: dict[str, Artifact] = {**figures, **verdicts}
    hints = {"config": shown.changed, "footnotes": shown.style["footnotes"]}
    return Published("report", "report", settings, inputs, hints, folder=folder, suffix="html")


def title(name: str) -> str:
    words = re.sub(r"^fig(\d+)$", r"Figure \1", name).replace("_", " ")
    words = words.replace("mnist", "MNIST").replace("relu", "ReLU").replace("spheres ", "spheres: ")
    return words[0].upper() + words[1:]


def in_reading_order(name: str) -> float:
    """The paper's figures by number, and then ours as they were declared."""
    return int(name[3:]) if re.fullmatch(r"fig\d+", name) else float("inf")
