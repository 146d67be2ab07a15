"""What is known of each point's robustness radius: its distance to the nearest point that is misclassified."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

MATERIAL = 1e-4  # rounding matters if it could move the boundary by this share of the radius


@dataclass(frozen=True)
class Radius:
    """What is known of each point's robustness radius, which is its distance to the nearest misclassified point.

    Attributes:
        lower: (n,) It is proved that no allowed change shorter than this causes an error.
        upper: (n,) The distance to the nearest error that was found.
        witness: Those errors, checked with the classifier itself, or NaN. It is shaped like `x`, and is a DataFrame if
            `x` is one.
        status: (n,) One of the words below.

    | Status | Meaning |
    |---|---|
    | `ok` | The bounds meet. The witness lies just beyond them |
    | `misclassified` | The point is wrong already. Both bounds are 0, and it is its own witness |
    | `unreachable` | No allowed change causes an error. Both bounds are infinite |
    | `ambiguous` | The bounds meet where 1-NN's nearest training point has two labels, and its row order favours `y` |
    | `open` | The bounds are apart, for lack of effort or because of the model's rounding. Both still hold |
    | `failed` | 1-NN's solver gave up. The bounds are 0 and infinite |
    """

    lower: NDArray
    upper: NDArray
    witness: NDArray
    status: NDArray

    @classmethod
    def between(cls, lower: NDArray, upper: NDArray, witness: NDArray) -> Radius:
        """Make a `Radius` from its ends. Ends within a relative 1e-6 of each other meet."""
        cases = {"misclassified": upper == 0, "unreachable": lower == np.inf, "ok": upper <= lower * (1 + 1e-6)}
        return cls(lower, upper, witness, np.select(list(cases.values()), list(cases), "open"))

    def with_errors(self, rows: NDArray, distance: NDArray, witness: NDArray) -> Radius:
        """Take in the errors found for the `rows` (m,), where they are nearer. The statuses stay as they are."""
        nearer, upper, witnesses = distance < self.upper[rows], self.upper.copy(), self.witness.copy()
        upper[rows[nearer]], witnesses[rows[nearer]] = distance[nearer], witness[nearer]
        return replace(self, lower=np.minimum(self.lower, upper), upper=upper, witness=witnesses)

    def despite_shifts(self, shifts: NDArray) -> Radius:
        """Make the lower ends hold for points up to `shifts` (n,) away too, wherever that is material."""
        material = (shifts > MATERIAL * self.lower) & (self.lower > 0)
        lower = np.where(material, np.maximum(self.lower - shifts, 0), self.lower)
        return replace(self, lower=lower, status=np.where(material, "open", self.status))

    @property
    def exact(self) -> NDArray[np.bool_]:
        """Whether each point's two bounds meet (n,)."""
        return ~np.isin(self.status, ["open", "failed"])

    @property
    def radius(self) -> NDArray:
        """Each point's radius (n,) where the bounds meet, and NaN elsewhere."""
        return np.where(self.exact, self.lower, np.nan)

    @property
    def failed(self) -> NDArray[np.bool_]:
        """Whether the solver gave up on each point (n,)."""
        return self.status == "failed"


def beyond(radii: NDArray, budgets: Sequence[float]) -> NDArray[np.bool_]:
    """Whether each of `radii` (n,) is beyond each budget, as (budgets, n). A tie is not."""
    return radii > np.array(budgets)[:, None] * (1 + 1e-6)
