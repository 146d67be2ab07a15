"""The page of the whole reproduction: the verdicts, and then each figure."""

from pathlib import Path
from typing import Any

import pandas as pd

from codim.report.page import write_page


def write_reproduction(path: Path, claims: Path, figures: list[dict[str, Any]], digest: str) -> None:
    """Each figure has a `name`, a `title`, a `caption`, its `settings`, and its `pdf` with the rest beside it."""
    verdicts = pd.read_csv(claims, dtype=str, keep_default_na=False)
    shown = [
        {
            **figure,
            "png": figure["pdf"].with_suffix(".png"),
            "csv": figure["pdf"].with_suffix(".csv"),
            "head": pd.read_csv(figure["pdf"].with_suffix(".csv"), nrows=5, dtype=str)
            .dropna(axis=1, how="all")
            .fillna(""),
        }
        for figure in figures
    ]
    write_page(
        path,
        "reproduction.html",
        claims=verdicts.to_dict("records"),
        claims_csv=claims,
        figures=shown,
        digest=digest,
    )
