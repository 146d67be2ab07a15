"""What measuring one trial gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from numpy.typing import NDArray

# An attack's arrays, in memory or still in their file: `epsilon` (budgets,), `points` (budgets, n, ...), …
Examples = Mapping[str, Any]


@dataclass(frozen=True)
class Measurement:
    table: pd.DataFrame
    per_point: dict[str, NDArray] = field(default_factory=dict)
