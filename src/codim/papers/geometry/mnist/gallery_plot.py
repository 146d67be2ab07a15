"""Images beside their adversarial examples."""

import pandas as pd
from matplotlib.figure import Figure

from codim.plots.style import RED, panels

_VERSIONS = {"none": "Test image", "neighbor": "Made for 1-NN", "bim": "Made for the\nrobust network (BIM)"}


def image_gallery(table: pd.DataFrame) -> Figure:
    """A column for each image and a row for each attack. Wrong predictions are marked."""
    images = list(table["image"].unique())
    figure, axes = panels(len(_VERSIONS), len(images), height=1.85)
    for (attack, image), pixels in table.groupby(["attack", "image"]):
        ax, facts = axes[list(_VERSIONS).index(attack), images.index(image)], pixels.iloc[0]
        picture = pixels.pivot(index="row", columns="column", values="value")
        ax.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="none")
        ax.set(xticks=[], yticks=[], frame_on=False, ylabel=_VERSIONS[attack] if image == images[0] else "")
        verdicts = (
            (f"Network: {facts['network_label']} ({facts['confidence']:.2f})", facts["network_label"]),
            (f"1-NN: {facts['nearest_neighbor_label']}", facts["nearest_neighbor_label"]),
        )
        for line, (text, label) in enumerate(verdicts):
            wrong = label != facts["label"]
            place = {"xycoords": "axes fraction", "xytext": (0, -4 - 10 * line), "textcoords": "offset points"}
            ax.annotate(text + " ✗" * int(wrong), (0.5, 0), ha="center", va="top", color=RED if wrong else "k", **place)
    return figure
