"""What the MNIST plots and claims both measure, with intervals over networks and images."""

import numpy as np
import pandas as pd

from codim.analysis.intervals import Interval
from codim.analysis.retrainings import accuracy_interval, widen
from codim.papers.claim import UNKNOWN
from codim.papers.quantities import difference


def accuracy(rows: pd.DataFrame) -> Interval:
    """The mean accuracy of `rows`: one for each network, or just one for a result that needs none."""
    return accuracy_interval(rows["accuracy"], _images(rows)) if len(rows) else UNKNOWN


def lead(first: pd.DataFrame, second: pd.DataFrame) -> Interval:
    """The accuracy in `first` less that in `second`, paired by network. `first` may be one row that has no network.

    The tables keep no outcome for each image, so over images the two count as independent. That is the wider interval
    where both find the same images hard.
    """
    paired = first.merge(second, on="seed") if first["seed"].notna().any() else first.merge(second, how="cross")
    if paired.empty:
        return UNKNOWN
    ours, theirs = paired["accuracy_x"], paired["accuracy_y"]
    over_images = difference(
        accuracy_interval([ours.mean()], _images(first)), accuracy_interval([theirs.mean()], _images(second))
    )
    return Interval(*np.clip(widen(over_images, ours - theirs), -1, 1).tolist())


def still_sure(gallery: pd.DataFrame) -> Interval:
    """The share of the images that fool 1-NN on which a network stays sure of the true label."""
    rows = gallery.drop_duplicates("seed").query("n_fooled > 0")
    if rows.empty:
        return UNKNOWN
    return accuracy_interval(rows["n_still_sure"] / rows["n_fooled"], int(rows["n_fooled"].min()))


def to_draw(rows: pd.DataFrame) -> pd.DataFrame:
    """The healthy networks' rows, or the collapsed ones' if no network is healthy."""
    return rows[rows["status"] == ("ok" if (rows["status"] == "ok").any() else "collapsed")]


def _images(rows: pd.DataFrame) -> int:
    return int(rows["n_points"].iloc[0])
