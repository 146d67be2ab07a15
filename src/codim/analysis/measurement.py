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
    """What a measure returns if it has arrays to store as well as a table.

    Attributes:
        table: The rows that go into the figure's CSV.
        per_point: Arrays by name, which are stored in the evaluation's HDF5 file.
    """

    table: pd.DataFrame
    per_point: dict[str, NDArray] = field(default_factory=dict)
