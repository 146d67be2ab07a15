"""Measures on MNIST: a gallery of adversarial examples, and accuracy against an attack's queries."""

import numpy as np
import pandas as pd

from codim.analysis.measurement import Examples, Measurement
from codim.jobs.evaluation import accuracy_under_attack
from codim.jobs.trial import Trial
from codim.models.classifier import as_network


def gallery(trial: Trial, *, against_neighbors: Examples, against_network: Examples, count: int = 4) -> Measurement:
    """A row per pixel of `count` images of different classes, in three versions each.

    It prefers images that both classifiers get right, then those where 1-NN is fooled, then those where
    the network is; among equals it takes the first. Of all the trial's images that both get right, `n_fooled`
    counts those where 1-NN is then fooled, and `n_still_sure` those of them where the network still gives
    the true label more than half its probability.
    """
    versions = {"none": trial.x, "neighbor": against_neighbors["points"][-1], "bim": against_network["points"][-1]}
    chances = {name: as_network(trial.model).scores(x).softmax(1).numpy() for name, x in versions.items()}
    network = {name: chance.argmax(1) for name, chance in chances.items()}
    neighbor = {name: trial.classifiers["nearest_neighbor"].predict(x) for name, x in versions.items()}
    missed = (network["none"] != trial.y) | (neighbor["none"] != trial.y)
    ranked = np.lexsort((network["bim"] == trial.y, neighbor["neighbor"] == trial.y, missed))
    first_of_class = np.sort(np.unique(trial.y[ranked], return_index=True)[1])
    row, column = np.indices(trial.x.shape[-2:]).reshape(2, -1)
    tables = [
        pd.DataFrame(
            {
                "image": trial.rows[index],
                "attack": name,
                "epsilon": 0.0 if name == "none" else against_network["epsilon"][-1],
                "label": trial.y[index],
                "network_label": network[name][index],
                "confidence": chances[name][index].max(),
                "nearest_neighbor_label": neighbor[name][index],
                "row": row,
                "column": column,
                "value": x[index].ravel(),
            }
        )
        for name, x in versions.items()
        for index in ranked[first_of_class[:count]]
    ]
    fooled = ~missed & (neighbor["neighbor"] != trial.y)
    sure = chances["neighbor"][np.arange(len(trial.y)), trial.y] > 0.5
    return Measurement(pd.concat(tables).assign(n_fooled=fooled.sum(), n_still_sure=(fooled & sure).sum()))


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
