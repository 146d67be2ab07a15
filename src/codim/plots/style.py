"""The one look that all figures share."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font, get_font_names
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from numpy.typing import NDArray

from codim.errors import UserError

_WORD = re.compile(r"(?:\$[^$]*\$|\S)+")  # a formula is one word
_EMS_BESIDE_PANELS, _EMS_BETWEEN_PANELS = 4, 0.5  # for the ticks and the other axis's label


def wrap(text: Text, room: float) -> None:
    """Fill a text's lines up to `room` pixels, if it is longer."""

    def length(lines: list[str]) -> float:
        text.set_text("\n".join(lines))
        box = text.get_window_extent()
        return float(box.height if text.get_rotation() % 180 == 90 else box.width)

    if not (words := _WORD.findall(text.get_text())) or length([text.get_text()]) <= room:
        return
    lines = words[:1]
    for word in words[1:]:
        longer = f"{lines[-1]} {word}"
        if length([longer]) <= room:
            lines[-1] = longer
        else:
            lines.append(word)
    text.set_text("\n".join(lines))


def wrap_labels(figure: Figure) -> None:
    """Keep each panel's title and axis labels within its share of the figure."""
    for ax in figure.axes:
        if spec := ax.get_subplotspec():
            rows, columns = spec.get_gridspec().get_geometry()
            em = float(ax.xaxis.label.get_fontsize()) * figure.dpi / 72
            width, height = (side - _EMS_BESIDE_PANELS * em for side in figure.bbox.size)
            for text in (ax.title, ax.xaxis.label):
                wrap(text, width * len(spec.colspan) / columns - _EMS_BETWEEN_PANELS * em)
            wrap(ax.yaxis.label, height * len(spec.rowspan) / rows)


# A palette for colour-blind readers. Series also differ by marker, for print in grey.
BLUE, ORANGE, GREEN, RED, PURPLE, *_, SKY = sns.color_palette("colorblind").as_hex()
GREY = "#666666"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
CLASS_COLOURS = (ORANGE, BLUE)
AXIS_COLOUR = GREEN
HEAT = sns.color_palette("viridis", as_cmap=True)
CLASS_SHARE = sns.blend_palette([CLASS_COLOURS[1], "white", CLASS_COLOURS[0]], as_cmap=True)  # of class 0, from 0 to 1
PAGE_WIDTH = 7.0  # inches: a journal's full text width
_FONT, _FONT_SIZE = "DejaVu Sans", 8.64  # it ships with Matplotlib, so every machine draws alike


@contextmanager
def journal_style(
    sheets: Sequence[str] = (), width: float | None = None, font: str | None = None, font_size: float | None = None
) -> Iterator[None]:
    """Draw and save inside this context. Matplotlib's style `sheets` go on top of our look, and the rest on theirs."""
    own: dict[Any, Any] = {}
    for sheet in sheets:
        own |= mpl.rc_params_from_file(sheet, use_default_template=False)
    if font_size:
        own["font.size"] = font_size
    scale = own.get("font.size", _FONT_SIZE) / sns.plotting_context("paper")["font.size"]
    settings: dict[Any, Any] = {
        **sns.axes_style("ticks"),
        **sns.plotting_context("paper", font_scale=scale),
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "figure.figsize": (PAGE_WIDTH, 4.8),
        "font.sans-serif": [_FONT],
        "image.cmap": HEAT.name,
        "legend.frameon": False,
        "lines.markersize": 3.5,
        "pdf.fonttype": 42,
        "savefig.dpi": 200,
        "svg.hashsalt": "codim",  # the same figure gives the same file
        **own,
        "text.usetex": False,  # labels are Unicode, and hold users' text
    }
    # Whatever style the process has is set aside, since only the `sheets` are in a figure's digest.
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update({key: value for key, value in settings.items() if key != "backend"})
        if width:
            mpl.rcParams["figure.figsize"] = width, mpl.rcParams["figure.figsize"][1]
        if font:
            mpl.rcParams.update(_font_settings(font))
        mpl.rcParams["font.family"] = [*mpl.rcParams["font.family"], _FONT]  # for the symbols that a font lacks
        yield


def _font_settings(font: str) -> dict[Any, Any]:
    """The settings for text and formulae."""
    try:
        name = get_font(findfont(FontProperties(family=[font]), fallback_to_default=False)).family_name
    except ValueError:
        known = ", ".join(sorted(get_font_names()))
        raise UserError(f"config key style.font: Matplotlib finds no font {font}. It has {known}.") from None
    pattern = re.sub(r"([-\\:,])", r"\\\1", name)
    faces = {"rm": "", "sf": "", "cal": ":italic", "it": ":italic", "bf": ":bold", "bfit": ":italic:bold"}
    formulae = {f"mathtext.{face}": pattern + slant for face, slant in faces.items()}
    return {"font.family": [name], "mathtext.fontset": "custom", "mathtext.fallback": "stix", **formulae}


def panels(rows: int = 1, columns: int = 1, *, height: float = 2.6, **subplots: Any) -> tuple[Figure, NDArray]:
    """A Matplotlib figure in the config's style, and an array (rows, columns) of its axes.

    Each row is `height` inches tall if the page is 7 inches wide. Other keywords go to `Figure.subplots`.
    """
    width = mpl.rcParams["figure.figsize"][0]
    # Labels do not shrink with the page, so a narrower figure loses less height than width.
    scale = width / PAGE_WIDTH if width > PAGE_WIDTH else (1 + width / PAGE_WIDTH) / 2
    figure = Figure(figsize=(width, height * rows * scale), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **subplots)


def series_style(index: int) -> dict[str, Any]:
    """Colour and marker of a figure's `index`-th series."""
    colours = mpl.rcParams["axes.prop_cycle"].by_key().get("color", COLOURS)
    return {"color": colours[index % len(colours)], "marker": MARKERS[index % len(MARKERS)]}


def legend_below(figure: Figure, entries: Mapping[str, Any], ncols: int, **options: Any) -> None:
    """A legend of each label's artist, in `ncols` columns, or in as many as the figure has room for."""
    even = {math.ceil(len(entries) / rows) for rows in range(1, len(entries) + 1)}
    for columns in [ncols, *sorted((fewer for fewer in even if fewer < ncols), reverse=True)]:
        legend = figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, **options)
        if (excess := legend.get_window_extent().width - figure.bbox.width) <= 0:
            return
        if columns == 1:
            room = max(text.get_window_extent().width for text in legend.get_texts()) - excess
            for text in legend.get_texts():
                wrap(text, 0.95 * room)
            return
        legend.remove()


def fit_labels(figure: Figure) -> None:
    """Wrap the labels of a narrow figure, or of one with a large font. Call this before the layout is settled."""
    if figure.get_figwidth() / mpl.rcParams["font.size"] < 0.99 * PAGE_WIDTH / _FONT_SIZE:
        wrap_labels(figure)


def add_footnote(figure: Figure, text: str) -> None:
    """Add a line of plain text under the figure. Save with `bbox_inches="tight"` to include it."""
    earlier = [note for note in figure.texts if note.get_gid() == "footnote"]
    if earlier:
        earlier[0].set_text(f"{earlier[0].get_text()}\n{text}")
    else:
        # Settle the layout first, or the legends would follow the enlarged page's edge onto the note.
        fit_labels(figure)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for legend in figure.legends:
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        size = 7 * mpl.rcParams["font.size"] / _FONT_SIZE
        figure.text(0.01, 0, text, va="top", size=size, color=GREY, parse_math=False, wrap=True, gid="footnote")
