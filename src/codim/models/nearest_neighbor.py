"""The 1-nearest-neighbour classifier under L2."""

from typing import Any

from numpy.typing import NDArray

from codim.geometry.points import as_labels
from codim.neighbors.search import NeighborSearch


class NearestNeighbor:
    """The 1-nearest-neighbour classifier (1-NN), which gives a point the label of the nearest training point in L2.

    The points `x_train` (N, ...) and their labels `y_train` (N,) are arrays or tensors, and are copied. Labels may be
    of any type. In a tie, the training point with the lowest index wins.
    """

    made_of = "nearest_neighbor"  # for `structure_of`, which training uses and so should not import the search

    def __init__(self, x_train: Any, y_train: Any) -> None:
        self.search = NeighborSearch(x_train, "x_train")
        self.labels = as_labels(y_train, "y_train", self.search.count).copy()

    def predict(self, x: Any) -> NDArray:
        """The labels (n,) of the points `x` (n, ...)."""
        return self.labels[self.search.nearest(x)[:, 0]]

    def neighbors(self, x: Any, k: int = 1) -> tuple[NDArray, NDArray]:
        """The distances (n, k) and indices (n, k) of the `k` training points nearest to `x` (n, ...), nearest first."""
        return self.search.neighbors(x, k)
