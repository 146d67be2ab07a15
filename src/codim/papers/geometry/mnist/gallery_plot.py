"""Images beside their adversarial examples."""

import math

import pandas as pd
from matplotlib.figure import Figure

from codim.papers.geometry.mnist.quantities import still_sure, to_draw
from codim.plots.style import RED, add_footnote, panels

_VERSIONS = {"none": "Test image", "neighbor": "Made for 1-NN", "bim": "Made for the\nrobust network (BIM)"}


def image_gallery(table: pd.DataFrame) -> Figure:
    """A column for each image and a row for each attack, of the first network. Wrong predictions are marked."""
    networks = to_draw(table)
    table = networks[networks["seed"] == networks["seed"].min()]
    images = list(table["image"].unique())
    figure, axes = panels(len(_VERSIONS), len(images), height=1.85)
    for (attack, image), pixels in table.groupby(["attack", "image"]):
        ax, facts = axes[list(_VERSIONS).index(attack), images.index(image)], pixels.iloc[0]
        picture = pixels.pivot(index="row", columns="column", values="value")
        ax.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="none")
        ax.set(xticks=[], yticks=[], frame_on=False, ylabel=_VERSIONS[attack] if image == images[0] else "")
        predictions = (
            (f"Network: {facts['network_label']:.0f} ({facts['confidence']:.2f})", facts["network_label"]),
            (f"1-NN: {facts['nearest_neighbor_label']:.0f}", facts["nearest_neighbor_label"]),
        )
        for line, (text, label) in enumerate(predictions):
            wrong = label != facts["label"]
            place = {"xycoords": "axes fraction", "xytext": (0, -4 - 10 * line), "textcoords": "offset points"}
            caption, colour = (f"{text} ✗", RED) if wrong else (text, "k")
            ax.annotate(caption, (0.5, 0), ha="center", va="top", color=colour, **place)
    add_footnote(figure, _note(networks))
    return figure


def _note(networks: pd.DataFrame) -> str:
    count, (share, low, high) = networks["seed"].nunique(), still_sure(networks)
    named = f"The pictures are of the robust network with seed {networks['seed'].min():.0f}. " if count > 1 else ""
    if math.isnan(share):
        return f"{named}The attack on 1-NN fooled it on no image that both classifiers get right."
    over = f"{count} networks and the images" if count > 1 else "the images"
    return (
        f"{named}Where the attack fools 1-NN, the network still gives the true label over half its probability on "
        f"{share:.0%} of the images (95% interval over {over}: {low:.0%} to {high:.0%})."
    )
