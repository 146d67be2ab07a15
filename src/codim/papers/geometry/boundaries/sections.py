"""Cross-sections of a decision boundary around Circles in three dimensions (appendix H)."""

import numpy as np
import pandas as pd

from codim.analysis.measurement import Measurement
from codim.jobs.trial import Trial


def cross_sections(
    trial: Trial, *, classifier: str, heights: list[float], half_side: float, pixels: int
) -> Measurement:
    """A row for each run of pixels, from `x_low` to `x_high` at (y, z), that gets the inner circle's label.

    A section without any has one row, with no run. Runs keep the table a hundredth of the pixels' size.
    """
    edges = np.linspace(-half_side, half_side, pixels + 1)
    centres, tables = (edges[:-1] + edges[1:]) / 2, []
    for z in heights:
        points = np.stack(np.broadcast_arrays(centres, centres[:, None], z), -1).reshape(-1, 3)
        inner = trial.classifiers[classifier].predict(points).reshape(pixels, pixels) == 0
        change = np.diff(inner.astype(int), prepend=0, append=0)
        (row, start), (_, stop) = np.nonzero(change > 0), np.nonzero(change < 0)
        runs = pd.DataFrame({"y": centres[row], "x_low": edges[start], "x_high": edges[stop]})
        tables.append(runs.reindex(range(max(1, len(runs)))).assign(z=z))
    return Measurement(pd.concat(tables).assign(classifier=classifier))
