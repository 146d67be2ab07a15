"""Turn a table and a plotting function into finished files."""

from collections.abc import Callable, Sequence
from io import BytesIO
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from codim.plots.labels import stalled_note, unhealthy_runs, unsolved_note
from codim.plots.style import add_footnote, journal_style


def figure_files(
    table: pd.DataFrame, draw: Callable[[pd.DataFrame], Figure], pdf: Path, notes: Sequence[str], digest: str
) -> dict[Path, bytes]:
    """The contents of the PDF, whose keywords record `digest`, and of the PNG and CSV. Failed runs are always noted."""
    csv, picture, page = csv_of(table.convert_dtypes()), BytesIO(), BytesIO()
    with journal_style():
        all_diverged = "status" in table and (table["status"] == "diverged").all()
        figure = Figure(figsize=(7, 0.3)) if all_diverged else draw(table)
        for note in filter(None, [*notes, stalled_note(table), unsolved_note(table)]):
            add_footnote(figure, note)
        for status in ("collapsed", "diverged"):
            if runs := unhealthy_runs(table, status):
                add_footnote(figure, f"Retrainings that {status}, left out of the means: {runs}.")
        figure.savefig(picture, format="png", bbox_inches="tight")
        metadata = {"CreationDate": None, "Keywords": f"codim:{digest}"}
        figure.savefig(page, format="pdf", bbox_inches="tight", metadata=metadata)
    return {pdf: page.getvalue(), pdf.with_suffix(".png"): picture.getvalue(), pdf.with_suffix(".csv"): csv}


def csv_of(table: pd.DataFrame) -> bytes:
    return table.to_csv(index=False, float_format="%.10g").encode()


def read_figure_table(pdf: Path) -> pd.DataFrame:
    """The table beside a figure. Its norms stay the text "2" and "inf"."""
    return pd.read_csv(pdf.with_suffix(".csv"), dtype={"norm": str}, low_memory=False)
