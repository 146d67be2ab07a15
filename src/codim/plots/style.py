"""The one look that all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from numpy.typing import NDArray

# Okabe and Ito's colour-blind-safe palette. Series also differ by marker, for print in grey.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
GREY = "#666666"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
CLASS_COLOURS = (ORANGE, BLUE)
AXIS_COLOUR = GREEN
PAGE_WIDTH = 7.0  # inches: a journal's full text width


@contextmanager
def journal_style() -> Iterator[None]:
    """Draw and save inside this context."""
    settings: dict[Any, Any] = {
        **sns.axes_style("ticks"),
        **sns.plotting_context("paper", font_scale=0.9),
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "font.sans-serif": ["DejaVu Sans"],  # ships with Matplotlib, so every machine draws alike
        "legend.frameon": False,
        "lines.markersize": 3.5,
        "pdf.fonttype": 42,
        "savefig.dpi": 200,
    }
    with mpl.rc_context(settings):
        yield


def panels(rows: int = 1, columns: int = 1, *, height: float = 2.6, **subplots: Any) -> tuple[Figure, NDArray]:
    """A page-wide figure and its axes (rows, columns), each row `height` inches tall."""
    figure = Figure(figsize=(PAGE_WIDTH, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **subplots)


def series_style(index: int) -> dict[str, Any]:
    """Colour and marker of a figure's `index`-th series."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def add_footnote(figure: Figure, text: str) -> None:
    """Add a line of plain text under the figure. Save with `bbox_inches="tight"` to include it."""
    earlier = [note for note in figure.texts if note.get_gid() == "footnote"]
    if earlier:
        earlier[0].set_text(f"{earlier[0].get_text()}\n{text}")
    else:
        # Settle the layout first, or the legends would follow the enlarged page's edge onto the note.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for legend in figure.legends:
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        figure.text(0.01, 0, text, va="top", size=7, color=GREY, parse_math=False, wrap=True, gid="footnote")
