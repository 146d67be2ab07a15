"""Attack and score in one go, for experiments whose adversarial examples nothing else needs."""

from typing import Any

import pandas as pd
from numpy.typing import NDArray

from codim.analysis.measurement import Measurement
from codim.jobs.accuracy import accuracy_under_attack
from codim.jobs.sweep import gradient_sweep
from codim.jobs.trial import Trial


def network_under_attacks(trial: Trial, *, attacks: list[str], budgets: list[float], **options: Any) -> Measurement:
    tables = []
    per_point: dict[str, NDArray] = {}
    for attack in attacks:
        found = gradient_sweep(trial, attack=attack, budgets=budgets, **options)
        judged = accuracy_under_attack(trial, {"epsilon": budgets, **found}, classifiers=["network"])
        tables.append(judged.table.assign(attack=attack))
        per_point |= {f"{attack}_{name}": values for name, values in judged.per_point.items()}
    return Measurement(pd.concat(tables), per_point)
