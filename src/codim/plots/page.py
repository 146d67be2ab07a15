"""Finished files: a figure's pictures and CSV, and HTML pages that carry their pictures and data inside."""

import base64
import gzip
import json
import re
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from codim.plots.labels import stalled_note, unhealthy_runs, unsolved_note
from codim.plots.style import add_footnote, fit_labels, journal_style
from codim.progress import logger

_MARGIN = 0.02  # inches

_SIGNED_NUMBER = re.compile(r"\s*[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def figure_files(
    table: pd.DataFrame,
    draw: Callable[[pd.DataFrame], Figure],
    path: Path,
    notes: Sequence[str],
    digest: str,
    style: Mapping[str, Any] | None = None,
    provenance: Mapping[str, Any] | None = None,
) -> dict[Path, bytes]:
    """The contents of an SVG, of a PNG and its CSV, or of a PDF and those two. Failed runs are always noted.

    `style` has `footnotes` and the keywords of `journal_style`. Each picture's metadata records `digest`, and as JSON
    the `provenance` and the notes.
    """
    files = {} if path.suffix == ".svg" else {path.with_suffix(".csv"): csv_of(table.convert_dtypes())}
    look = dict(style or {})
    footnotes = look.pop("footnotes", True)
    with journal_style(**look):
        all_diverged = "status" in table and (table["status"] == "diverged").all()
        figure = Figure(figsize=(mpl.rcParams["figure.figsize"][0], 0.3)) if all_diverged else draw(table)
        fit_labels(figure)
        noted = _annotate(figure, table, notes, drawn=footnotes or all_diverged)
        _keep_width(figure)
        record, keywords = json.dumps({**(provenance or {}), "notes": noted}), f"codim:{digest}"
        metadata: dict[str, dict[str, Any]] = {
            "png": {"Description": record},
            "pdf": {"Subject": record, "Keywords": keywords, "CreationDate": None},
            "svg": {"Description": record, "Keywords": [keywords], "Date": None},
        }
        for kind in ("png", "pdf") if path.suffix == ".pdf" else (path.suffix[1:],):
            picture = BytesIO()
            figure.savefig(picture, format=kind, bbox_inches="tight", pad_inches=_MARGIN, metadata=metadata[kind])
            files[path.with_suffix(f".{kind}")] = picture.getvalue()
    return files


def _annotate(figure: Figure, table: pd.DataFrame, notes: Sequence[str], *, drawn: bool) -> list[str]:
    """All the figure's notes, with any that its plot added."""
    failed = {status: unhealthy_runs(table, status) for status in ("collapsed", "diverged")}
    failures = [f"Retrainings that {status}, left out of the means: {runs}." for status, runs in failed.items() if runs]
    for note in filter(None, [*notes, stalled_note(table), unsolved_note(table), *failures]):
        add_footnote(figure, note)
    footnotes = [text for text in figure.texts if text.get_gid() == "footnote"]
    lines = [line for text in footnotes for line in text.get_text().splitlines()]
    if footnotes and not drawn:
        footnotes[0].remove()
        logger.info("its notes, which are not drawn: %s", " ".join(lines))
    return lines


def _keep_width(figure: Figure) -> None:
    """Keep cropping from narrowing the figure, or a paper would scale its fonts."""
    margin = _MARGIN / figure.get_figwidth()
    figure.add_artist(Rectangle((margin, 0.45), 1 - 2 * margin, 0.1, fill=False, linewidth=0))


def csv_of(table: pd.DataFrame, *, exact: bool = False) -> bytes:
    """A table's CSV, with ten digits, or if `exact` all of them. A ' guards text that a spreadsheet would run."""
    safe = table.rename(columns=_as_text)
    for place, (_, column) in enumerate(table.items()):
        if column.dtype.kind not in "biuf" and any(_as_text(cell) is not cell for cell in column.dropna().tolist()):
            safe.isetitem(place, column.astype(object).map(_as_text))
    return safe.to_csv(index=False, float_format=None if exact else "%.10g").encode()


def _as_text(cell: object) -> object:
    """Guard a cell that looks like a formula, or whose bare carriage return would begin a new row."""
    if not isinstance(cell, str):
        return cell
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(cell)
    text = re.sub("\r\n?", "\n", cell) if "\r" in cell else cell
    return f"'{text}" if is_formula else text


def read_figure_table(pdf: Path) -> pd.DataFrame:
    """The table beside a figure. Its norms stay the text "2" and "inf"."""
    return pd.read_csv(pdf.with_suffix(".csv"), dtype={"norm": str}, low_memory=False)


def render_page(template: Path, **values: Any) -> bytes:
    """Fill a template that extends `base.html`. The filters `png_uri` and `gzip_uri` embed a file's contents."""
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["png_uri"] = lambda content: _data_uri("image/png", content)
    environment.filters["gzip_uri"] = lambda content: _data_uri("application/gzip", gzip.compress(content, 6, mtime=0))
    return environment.get_template(template.name).render(values).encode()


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
