"""The verdicts and the page that gathers all figures."""

import re
from pathlib import Path

from codim.plan.artifact import Published, call
from codim.plan.declaration import own_settings
from codim.plan.sources import templates


def claims(figures: dict[str, Published], folder: str) -> Published:
    scales = {name: figure.scale for name, figure in figures.items()}
    settings = {
        "draw": call("codim.papers.verdict_plot:verdict_chart"),
        "summarize": call("codim.papers.verdicts:judge_claims", scales=scales),
        "notes": [
            "Circles: a result as the paper measured it. Squares: its conclusion, under a sound evaluation.",
            *(
                ["Claims measured at smoke scale, or with settings unlike the papers', get no verdict."]
                if "smoke" in scales.values()
                else []
            ),
        ],
    }
    caption = "The verdict on each empirical claim. The CSV has the criteria and the measurements."
    return Published("figure", "claims", settings, dict(figures), folder=folder, caption=caption)


def page(figures: dict[str, Published], verdicts: Published) -> Published:
    described = [
        {"name": name, "title": title(name), "caption": figure.caption, "settings": _settings_of(figure)}
        for name, figure in figures.items()
    ]
    settings = {"figures": described, "templates": templates(Path(__file__).with_name("report.html"))}
    return Published(
        "report", "report", settings, {**figures, "claims": verdicts}, folder=verdicts.folder, suffix="html"
    )


def title(name: str) -> str:
    words = re.sub(r"^fig(\d+)$", r"Figure \1", name).replace("_", " ").replace("mnist", "MNIST")
    return words[0].upper() + words[1:]


def in_reading_order(name: str) -> float:
    """The paper's figures by number, and then ours as they were declared."""
    return int(name[3:]) if re.fullmatch(r"fig\d+", name) else float("inf")


def _settings_of(figure: Published) -> dict[str, list[str]]:
    """Each setting that the figure's files were made with, and the values that it takes."""
    found: dict[str, dict[str, None]] = {}
    for made in dict.fromkeys(figure.lineage()):
        for key, value in own_settings(made).items():
            if value is not None:
                found.setdefault(key, {})[str(value)] = None
    return {key: list(values) for key, values in sorted(found.items())}
