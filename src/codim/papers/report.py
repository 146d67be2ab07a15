"""The page of the whole reproduction: the headlines, the verdicts, and then each figure."""

from pathlib import Path
from typing import Any

import pandas as pd

from codim.papers.overview import overview
from codim.plots.html import render_page
from codim.provenance import recorded_in


def reproduction_page(folder: Path, figures: list[dict[str, Any]], **page: Any) -> bytes:
    """Write the report's HTML from the figures' files in `folder`.

    Each figure has a `name`, a `title`, a `caption` and its `settings`.
    `page` has the `digest`, the `provenance`, and whether the figures show their own `footnotes`.
    """
    shown = {figure["name"]: figure | _contents(folder / f"{figure['name']}.pdf") for figure in figures}
    tables = {name: (folder / f"{name}.csv").read_bytes() for name in ("claims", "checks")}
    values = {"figures": shown, "tables": tables, **overview(folder, list(shown)), **page}
    return render_page(Path(__file__).with_suffix(".html"), **values)


def _contents(pdf: Path) -> dict[str, Any]:
    csv = pdf.with_suffix(".csv")
    return {
        "png": pdf.with_suffix(".png").read_bytes(),
        "notes": recorded_in(pdf).get("notes", []),
        "csv": csv.read_bytes(),
        "head": pd.read_csv(csv, nrows=5, dtype=str).dropna(axis=1, how="all").fillna(""),
    }
