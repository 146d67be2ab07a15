"""The page of a study, with its tables, plots and summary as files beside it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from codim.plots import study as plots
from codim.plots.page import save_figure
from codim.report.page import write_page
from codim.study import summary
from codim.study.findings import Findings
from codim.study.sources import SUMMARY_FILE

_FRAGILE_POINTS = 8
_PLOTTED = ("separation", "accuracy", "angles", "fragile", "embedding")


def write_study(path: Path, name: str, findings: Findings, digest: str) -> None:
    folder, fragile = path.parent, findings.fragile(_FRAGILE_POINTS)
    for stale in (folder / f"{each}.{suffix}" for each in _PLOTTED for suffix in ("csv", "png", "pdf")):
        stale.unlink(missing_ok=True)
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

    folder.mkdir(parents=True, exist_ok=True)
    for each, table in tables.items():
        if each in drawn:
            # The page itself warns of a network that fits poorly, and still draws it.
            plotted = table.rename(columns={"status": "training"}) if each == "accuracy" else table
            save_figure(plotted, drawn[each], folder / f"{each}.pdf", [], digest)
        else:
            table.to_csv(folder / f"{each}.csv", index=False, float_format="%.10g")
    found, warnings = list(summary.summary(findings)), list(summary.warnings(findings))
    lines = [*found, *findings.description.notes, *(f"Warning: {warning}" for warning in warnings)]
    (folder / SUMMARY_FILE).write_text("\n".join(lines) + "\n", encoding="utf-8")
    write_page(
        path,
        "study.html",
        name=name,
        digest=digest,
        findings=findings,
        summary=found,
        warnings=warnings,
        condition=summary.sampling_condition(findings),
        names=summary.NAMES,
        number=summary.number,
        tables=tables,
        files={each: folder / f"{each}.csv" for each in tables},
        plots={each: folder / f"{each}.png" for each in drawn},
    )
