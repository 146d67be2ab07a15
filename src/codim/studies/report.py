"""The page of a study, with its tables, plots and summary as files beside it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from codim.plots.html import filled
from codim.plots.page import csv_of, figure_files
from codim.studies import plots, summary
from codim.studies.findings import Findings
from codim.studies.sources import KEY_FILE, SUMMARY_FILE

_FRAGILE_POINTS = 8
_PLOTTED = ("separation", "accuracy", "angles", "fragile", "embedding")


def optional_files(folder: Path) -> list[Path]:
    """Those that an earlier study under this name may have had, and this one may lack."""
    return [folder / f"{each}.{suffix}" for each in _PLOTTED for suffix in ("csv", "png", "pdf")]


def study_files(path: Path, name: str, key: str, findings: Findings, digest: str) -> dict[Path, bytes]:
    folder, fragile = path.parent, findings.fragile(_FRAGILE_POINTS)
    pictures = [findings.pictures(model, point) for point, model in fragile["model"].items()]
    drawn: dict[str, Callable[[pd.DataFrame], Figure]] = {"accuracy": plots.robust_accuracy}
    if len(findings.separation) > 1:
        drawn["separation"] = partial(plots.reach_matrix, classes=findings.description.classes)
    if len(findings.angles):
        drawn["angles"] = plots.angle_distributions
    if pictures and pictures[0] is not None:
        drawn["fragile"] = partial(plots.fragile_pictures, pictures=[p for p in pictures if p is not None])
    names = ["dimension", "separation", "duplicates", "cover", "columns", "accuracy", "angles", "points"]
    tables = {each: getattr(findings, each) for each in names} | {"fragile": fragile}
    if findings.embedding is not None:
        tables["embedding"], drawn["embedding"] = findings.embedding, plots.embedding_panels

    files = {folder / KEY_FILE: f"{key}\n".encode()}
    for each, table in tables.items():
        if each in drawn:
            # The page itself warns of a network that fits poorly, and still draws it.
            plotted = table.rename(columns={"status": "training"}) if each == "accuracy" else table
            files |= figure_files(plotted, drawn[each], folder / f"{each}.pdf", [], digest)
        else:
            files[folder / f"{each}.csv"] = csv_of(table)
    found, warnings = list(summary.summary(findings)), list(summary.warnings(findings))
    lines = [*found, *findings.description.notes, *(f"Warning: {warning}" for warning in warnings)]
    files[folder / SUMMARY_FILE] = "\n".join([*lines, ""]).encode()
    files[path] = filled(
        Path(__file__).with_suffix(".html"),
        name=name,
        digest=digest,
        findings=findings,
        summary=found,
        warnings=warnings,
        condition=summary.sampling_condition(findings),
        names=summary.NAMES,
        number=summary.number,
        tables=tables,
        files={each: files[folder / f"{each}.csv"] for each in tables},
        plots={each: files[folder / f"{each}.png"] for each in drawn},
    )
    return files
