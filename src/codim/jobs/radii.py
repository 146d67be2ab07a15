"""The measure of a classifier's robust accuracy, from each test point's radius."""

import pandas as pd

from codim.analysis.curves import radius_curve
from codim.analysis.measurement import Measurement
from codim.certify.brackets import Method, bracket
from codim.errors import NonFiniteScores
from codim.geometry.norms import NormLike
from codim.jobs.trial import Trial


def robust_accuracy(
    trial: Trial, *, norm: NormLike, budgets: list[float], kind: str = "exact", classifier: str = "network"
) -> Measurement:
    """An `exact` curve counts what a solver proves. A `worst_case` one counts what no attack fools, an upper bound.

    `n_open` counts the points whose ends lie on both sides of a budget. `n_unsolved` counts those whose ends are apart
    at any distance, and `n_failed` those on which 1-NN's solver gave up.
    """
    model = trial.classifiers[classifier]
    threat = trial.dataset.threat(norm, trial.x)
    try:
        method: Method = "solver" if kind == "exact" else "attacks"
        found, _ = bracket(model, trial.x, trial.y, threat, method, budgets=budgets, seed=trial.seed)
    except NonFiniteScores:
        if trial.facts.get("status") == "collapsed" and kind != "exact":  # its scores overflow off the data
            return Measurement(pd.DataFrame({"status": ["diverged"]}))
        raise
    counts, per_point = {}, {"lower": found.lower, "upper": found.upper}
    if classifier == "nearest_neighbor":
        counts["n_failed"], per_point["radius"] = found.failed.sum(), found.radius
    elif kind == "exact":
        counts["n_unsolved"] = (~found.exact).sum()
    return Measurement(radius_curve(found, budgets, kind, norm=norm, classifier=classifier, **counts), per_point)
