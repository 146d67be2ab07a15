"""How figures look. A change here only redraws them."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from codim.config.fields import Section


class Style(Section):
    width: Annotated[float, Field(ge=2, le=40)] | None = None
    """The width of every figure, in inches. If it is unset, the width comes from your Matplotlib style, or else is
    7."""
    font: Annotated[str, Field(min_length=1)] | None = None
    """The name of an installed font, or `serif`, `sans-serif` or `monospace`. If it is unset, the font comes from your
    Matplotlib style, or else is DejaVu Sans."""
    font_size: Annotated[float, Field(ge=4, le=40)] | None = None
    """The size of labels and titles, in points. Ticks, legends and footnotes scale with it. If it is unset, the size
    comes from your Matplotlib style, or else is 8.64."""
    footnotes: bool = True
    """Whether to print each figure's notes under it. Either way, they are in its metadata and in the report."""
    sheet: Path | None = None
    """A Matplotlib style, given as a `.mplstyle` file or as a name such as `ggplot`. It overrides your
    `matplotlibrc`."""
