"""Accuracy against the number of queries that an attack may spend on a point."""

import numpy as np
import pandas as pd

from codim.analysis.measurement import Examples, Measurement
from codim.jobs.accuracy import accuracy_under_attack
from codim.jobs.trial import Trial


def accuracy_by_queries(trial: Trial, examples: Examples, *, gradient_steps: int | None = None) -> Measurement:
    """A row for each limit on queries, at the one budget of `examples`. The last row is the whole attack.

    A gradient attack spends its `gradient_steps` on every point; others record their own `queries`.
    """
    judged = accuracy_under_attack(trial, examples, classifiers=["network"])
    fooled = judged.per_point["network_label"][0] != trial.y
    spent = np.full(len(fooled), gradient_steps) if gradient_steps else examples["queries"][0]
    limits = np.unique(np.r_[spent[fooled], spent.max(), spent.max() if gradient_steps else 1])
    table = pd.DataFrame(
        {
            **judged.table.drop(columns="robust_accuracy").iloc[0],
            "query_limit": limits,
            "accuracy": 1 - (fooled & (spent <= limits[:, None])).mean(1),
            "mean_queries": np.minimum(spent, limits[:, None]).mean(1),
        }
    )
    return Measurement(table, {**judged.per_point, "queries": spent})
