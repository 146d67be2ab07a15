"""Turn a table and a plotting function into finished files."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from codim.plots.labels import stalled_note, unhealthy_runs
from codim.plots.style import add_footnote, journal_style
from codim.store import atomically


def save_figure(
    table: pd.DataFrame, draw: Callable[[pd.DataFrame], Figure], pdf: Path, notes: Sequence[str], digest: str
) -> None:
    """Write the CSV, the PNG and last the PDF, whose keywords record `digest`. Failed runs are always noted."""
    with atomically(pdf.with_suffix(".csv")) as partial:
        table.convert_dtypes().to_csv(partial, index=False, float_format="%.10g")
    with journal_style():
        all_diverged = "status" in table and (table["status"] == "diverged").all()
        figure = Figure(figsize=(7, 0.3)) if all_diverged else draw(table)
        for note in filter(None, [*notes, stalled_note(table)]):
            add_footnote(figure, note)
        for status in ("collapsed", "diverged"):
            if runs := unhealthy_runs(table, status):
                add_footnote(figure, f"Retrainings that {status}, left out of the means: {runs}.")
        with atomically(pdf.with_suffix(".png")) as partial:
            figure.savefig(partial, format="png", bbox_inches="tight")
        with atomically(pdf) as partial:
            metadata = {"CreationDate": None, "Keywords": f"codim:{digest}"}
            figure.savefig(partial, format="pdf", bbox_inches="tight", metadata=metadata)


def read_figure_table(pdf: Path) -> pd.DataFrame:
    """The table beside a figure. Its norms stay the text "2" and "inf"."""
    return pd.read_csv(pdf.with_suffix(".csv"), dtype={"norm": str}, low_memory=False)
