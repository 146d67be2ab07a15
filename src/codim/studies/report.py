"""The page of a study, with its tables, plots and summary as files beside it."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from codim.config.study import Study
from codim.plots.html import render_page
from codim.plots.page import csv_of, figure_files
from codim.provenance import provenance
from codim.studies.exports import exports, png_of
from codim.studies.findings import Findings
from codim.studies.names import JSON_FILE, KEY_FILE, SUMMARY_FILE, options_of
from codim.studies.plots import angle_distributions, embedding_panels, reach_matrix, robust_accuracy
from codim.studies.summary import sampling_condition, summary_of, summary_text
from codim.studies.words import format_budget, format_number, format_share, mark_kind

_FRAGILE_POINTS = 5
_TABLES = "by_class", "suspects", "points", "dimension", "separation", "duplicates", "cover", "columns", "angles"
_FOR_PRINT = "accuracy", "embedding"  # a PDF costs as much time as an exact curve


def earlier_files(folder: Path) -> list[Path]:
    """List the files that the last study under this name wrote, and that this one may lack."""
    if not (summary := folder / JSON_FILE).exists():
        return []
    return [folder / name for name in json.loads(summary.read_bytes())["files"]]


def study_files(
    path: Path, name: str, held: list[str], findings: Findings, digest: str, inputs: Iterable[Path] = ()
) -> dict[Path, bytes]:
    """Render the files. `held` says what the report is of (see `contents`), and `inputs` are its cached files."""
    folder, comparison = path.parent, findings.comparison
    tables = {"accuracy": comparison.accuracy, "differences": comparison.differences}
    tables |= {each: getattr(findings, each) for each in _TABLES}
    tables["fragile"] = findings.fooled_points.groupby("model", sort=False).head(_FRAGILE_POINTS)
    drawn: dict[str, Callable[[pd.DataFrame], Figure]] = {"accuracy": partial(robust_accuracy, findings=findings)}
    if len(findings.separation) > 1:
        drawn["separation"] = partial(reach_matrix, classes=findings.description.classes)
    if len(findings.angles):
        drawn["angles"] = partial(angle_distributions, findings=findings)
    if findings.embedding is not None:
        tables["embedding"], drawn["embedding"] = findings.embedding, embedding_panels

    defaults = options_of(Study(data=Path()))
    record = provenance({key: value for key, value in findings.options.items() if value != defaults[key]}, inputs)
    files = {folder / name: content for name, content in exports(findings)}
    for each, table in tables.items():
        if each in drawn:
            # The page itself warns of a network that fits poorly, and still draws it.
            plotted = table.rename(columns={"status": "training"}) if each == "accuracy" else table
            picture = folder / f"{each}.{'pdf' if each in _FOR_PRINT else 'png'}"
            files |= figure_files(plotted, drawn[each], picture, [], digest, provenance=record)
        else:
            files[folder / f"{each}.csv"] = csv_of(table)
    summary: dict[str, Any] = {"name": name, **summary_of(findings), "provenance": record}
    summary["files"] = sorted(file.relative_to(folder).as_posix() for file in files)
    files[folder / KEY_FILE] = "".join(f"{line}\n" for line in held).encode()
    files[folder / SUMMARY_FILE] = summary_text(findings, summary).encode()
    files[folder / JSON_FILE] = json.dumps(summary, indent=2, ensure_ascii=False).encode()
    files[path] = render_page(
        Path(__file__).with_suffix(".html"),
        digest=digest,
        provenance=record,
        findings=findings,
        summary=summary,
        condition=sampling_condition(findings),
        format_budget=format_budget,
        format_number=format_number,
        format_share=format_share,
        mark_kind=mark_kind,
        picture=_pictures(findings),
        tables=tables,
        files={each: files[folder / f"{each}.csv"] for each in tables},
        plots={each: files[folder / f"{each}.png"] for each in drawn},
    )
    return files


def _pictures(findings: Findings) -> Callable[[NDArray], bytes] | None:
    """Return the function that turns a point into a PNG, if the rows are images."""
    shape, own = findings.data.x_test.shape[1:], findings.description.own
    if not (len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3})):
        return None
    values = own.in_own_units(findings.x)
    low, extent = values.min(), np.ptp(values) or 1

    def picture(point: NDArray) -> bytes:
        shades = (own.in_own_units(point.reshape(1, *shape))[0] - low) / extent
        return png_of((255 * shades.clip(0, 1)).round().astype(np.uint8))

    return picture
