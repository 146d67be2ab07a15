"""The plots of a study. A user's labels are drawn with `parse_math` off, so that they stay text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from codim.plots.accuracy import accuracy_panels, draw_curve, finish_axes, shared_legend
from codim.plots.style import GREY, panels, series_style

_NAMES = {
    "given": "Your model",
    "natural": "Natural training",
    "robust": "Adversarial training",
    "nearest_neighbor": "1-NN",
    "random": "Random directions",
}
_MOST_CLASSES = 30


def robust_accuracy(table: pd.DataFrame) -> Figure:
    figure, axes = panels(height=3)
    curves = table.dropna(subset="accuracy").assign(status="ok", seed=0).groupby("model", sort=False)
    for index, (model, rows) in enumerate(curves):
        label = f"{_NAMES[model]} ({'exact' if (rows['kind'] == 'exact').all() else 'upper bound'})"
        draw_curve(axes[0, 0], rows, index, 1, label=label, linestyle="--" if model == "nearest_neighbor" else "-")
    finish_axes(axes[0, 0], table.dropna(subset="accuracy"), "")
    axes[0, 0].set_ylabel("Robust accuracy")
    shared_legend(figure)
    return figure


def reach_matrix(table: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """The reach of each pair. Of many classes, those of the closest pairs are shown."""
    shown = set(pd.unique(table[["class_a", "class_b"]].to_numpy().ravel())[:_MOST_CLASSES])
    names = [name for name in classes if name in shown]
    matrix = table.pivot(index="class_b", columns="class_a", values="reach").reindex(names[1:], columns=names[:-1])
    figure, axes = panels(height=min(6, 1.2 + 0.3 * len(names)))
    ax, values = axes[0, 0], matrix.to_numpy(float)
    image = ax.imshow(values, cmap="viridis", aspect="auto")
    figure.colorbar(image, label="Reach")
    text = {"parse_math": False}
    slant = {"rotation": 40, "ha": "right"} if max(map(len, names)) > 5 else {}
    ax.set_xticks(range(len(names) - 1), map(_short, names[:-1]), **text, **slant)
    ax.set_yticks(range(len(names) - 1), map(_short, names[1:]), **text)
    for row, column in np.argwhere(np.isfinite(values)) if len(names) <= 12 else ():
        colour = "white" if image.norm(values[row, column]) < 0.6 else "black"
        ax.text(column, row, f"{values[row, column]:.3g}", ha="center", va="center", size=7, color=colour)
    return figure


def angle_distributions(table: pd.DataFrame) -> Figure:
    """Cumulative curves need no bins, whether the angles fill 90° or crowd into 5°."""
    figure, axes = panels()
    for index, (model, rows) in enumerate(table.groupby("model", sort=False)):
        style = {"color": GREY, "linestyle": ":"} if model == "random" else series_style(index) | {"marker": ""}
        axes[0, 0].ecdf(rows["angle"], label=_NAMES[model], **style)
    axes[0, 0].set(xlabel="Angle to the normal space (degrees)", ylabel="Share within that angle", xlim=(0, 90))
    shared_legend(figure)
    return figure


def fragile_pictures(table: pd.DataFrame, pictures: Sequence[NDArray]) -> Figure:
    """Each row of `table` has `pictures` (2, height, width, channels): as it is, and as it is mistaken."""
    models = list(table["model"].unique())
    columns = table.groupby("model").cumcount()
    figure, axes = panels(2 * len(models), max(4, columns.max() + 1), height=1.15)
    low, high = np.min(pictures), np.max(pictures)
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[], frame_on=False)
    for point, column, pair in zip(table.to_dict("records"), columns, pictures, strict=True):
        titles = (
            f"{point['row']}\n{_short(point['label'])}",
            f"ε = {point['distance']:.3g}\n→ {_short(point['mistaken_for'])}",
        )
        for row, (picture, title) in enumerate(zip(pair, titles, strict=True), 2 * models.index(point["model"])):
            axes[row, column].imshow((picture - low) / (high - low), cmap="gray", vmin=0, vmax=1)
            axes[row, column].set_title(title, size=6.5, parse_math=False)
            axes[row, 0].set_ylabel(_NAMES[point["model"]].replace(" ", "\n") if row % 2 else "Test row", size=7)
    return figure


def embedding_panels(table: pd.DataFrame) -> Figure:
    named = table.assign(embedding=[f"{extra:g} extra dimensions" for extra in table["codim"]])
    return accuracy_panels(named, by=["attack", "classifier"], hue="embedding", columns=2)


def _short(label: str) -> str:
    return label if len(label) <= 16 else f"{label[:15]}…"
