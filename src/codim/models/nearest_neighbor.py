"""The 1-nearest-neighbour classifier under L2."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.neighbors.search import NeighborSearch
from codim.points import as_labels, is_table, places_of


class NearestNeighbor:
    """The 1-nearest-neighbour classifier (1-NN), which gives a point the label of the nearest training point in L2.

    The points `x_train` (N, ...) and their labels `y_train` (N,) are arrays or tensors, and are copied. Labels may be
    of any type. In a tie, the training point with the lowest index wins. The columns of DataFrames are matched by name.
    """

    feature_names_in_: list[str] | None = None

    def __init__(self, x_train: Any, y_train: Any) -> None:
        self.search = NeighborSearch(x_train, "x_train")
        self.labels = as_labels(y_train, "y_train", self.search.count).copy()
        if is_table(x_train) and all(isinstance(name, str) for name in x_train.columns):
            self.feature_names_in_ = list(x_train.columns)

    def predict(self, x: Any) -> NDArray:
        """The labels (n,) of the points `x` (n, ...)."""
        return self.labels[self.search.nearest(self._own_columns(x))[:, 0]]

    def neighbors(self, x: Any, k: int = 1) -> tuple[NDArray, NDArray]:
        """The distances (n, k) and indices (n, k) of the `k` training points nearest to `x` (n, ...), nearest first."""
        return self.search.neighbors(self._own_columns(x), k)

    def for_columns(self, names: list[Any]) -> NearestNeighbor:
        """The same classifier, for arrays whose columns have these `names`. It ignores any that it does not know."""
        if self.feature_names_in_ in (None, names):
            return self
        search, places = self.search, np.array(places_of(self.feature_names_in_, names))
        points = np.zeros((search.count, len(names)), search.points.dtype)
        points[:, places[search.varies]], points[:, places[~search.varies]] = search.points, search.constants
        return NearestNeighbor(points, self.labels)

    def _own_columns(self, x: Any) -> Any:
        return x.iloc[:, places_of(self.feature_names_in_, x.columns)] if self.feature_names_in_ and is_table(x) else x
