"""Break labels into lines, where a narrow figure or a large font leaves them too little room."""

import re

from matplotlib.figure import Figure
from matplotlib.text import Text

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
