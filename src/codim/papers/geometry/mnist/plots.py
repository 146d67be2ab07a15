"""Plots of MNIST's baseline accuracies, its adversarial images, and accuracy against queries."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from codim.analysis.intervals import accuracy_interval
from codim.papers.quantities import accuracy, still_sure, to_draw
from codim.plots.labels import name_of
from codim.plots.style import RED, add_footnote, panels, series_style


def baseline_accuracies(table: pd.DataFrame) -> Figure:
    """A line for each classifier and attack."""
    lines = table[table["status"] != "diverged"].groupby(["attack", "classifier", "model"], sort=False, dropna=False)
    figure, axes = panels(height=0.9 + 0.27 * lines.ngroups)
    ax, names = axes[0, 0], []
    for position, rows in enumerate(to_draw(rows) for _, rows in lines):
        (share, low, high), row = accuracy(rows), rows.iloc[0]
        clean = row["attack"] == "none"
        ax.errorbar(share, position, xerr=[[share - low], [high - share]], **series_style(0 if clean else 1))
        text = f"{share:.2%} [{low:.2%}, {high:.2%}] of {row['n_points']:,.0f}"
        if len(rows) > 1:
            text += f", {len(rows)} networks"
        if row["status"] == "collapsed":
            text += ", collapsed"
        ax.text(1.04, position, text, va="center")
        who = name_of("model", row["model"]) if row["classifier"] == "network" else "1-NN"
        names.append(
            f"{who}, " + ("clean" if clean else f"{name_of('attack', row['attack'])} at ε = {row['epsilon']:g}")
        )
    ax.set(xlabel="Accuracy", xlim=(-0.02, 1.02), ylim=(lines.ngroups - 0.5, -0.5))
    ax.set_yticks(range(lines.ngroups), names)
    ax.grid(alpha=0.4)
    return figure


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


def query_curves(table: pd.DataFrame) -> Figure:
    """A panel for each norm. An attack with a fixed cost is a point, with its level drawn across."""
    groups = to_draw(table).groupby("norm", sort=False)
    figure, axes = panels(1, groups.ngroups, height=2.8, sharey=True)
    for ax, (norm, rows) in zip(axes.flat, groups, strict=True):
        for index, (attack, curve) in enumerate(rows.groupby("attack", sort=False)):
            # Each network has rows only at the limits where its own accuracy falls.
            steps = curve.pivot(index="query_limit", columns="seed", values="accuracy").ffill()
            images, spent = int(curve["n_points"].iloc[0]), curve.groupby("seed")["mean_queries"].last().mean()
            share, low, high = np.array([accuracy_interval(at, images) for at in steps.to_numpy()]).T
            style, asked = series_style(index), "gradients" if attack == "pgd" else "labels"
            label = f"{name_of('attack', attack)}: {share[-1]:.1%}, {spent:,.0f} {asked} an image"
            if len(steps) == 1:
                ax.errorbar(steps.index, share, [share - low, high - share], label=label, **style)
                ax.axhline(share[0], color=style["color"], linestyle="--", linewidth=0.8)
            else:
                ax.step(steps.index, share, where="post", color=style["color"], label=label)
                ax.fill_between(steps.index, low, high, step="post", color=style["color"], alpha=0.2, lw=0)
        title = f"{name_of('norm', norm)}, ε = {rows['epsilon'].iloc[0]:g}"
        ax.set(title=title, xscale="log", xlabel="Limit on queries per image")
        ax.legend(loc="lower left", fontsize=7)
    lowest = axes[0, 0].get_ylim()[0]
    axes[0, 0].set(ylabel="Accuracy", ylim=(lowest - 0.25 * (1 - lowest), 1.005))
    return figure
