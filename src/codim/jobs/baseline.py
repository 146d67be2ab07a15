"""1-NN as one of a job's classifiers."""

from codim.datasets.dataset import Dataset
from codim.models.nearest_neighbor import NearestNeighbor


def nearest_neighbor(dataset: Dataset) -> NearestNeighbor:
    return NearestNeighbor(dataset.x_train, dataset.y_train)
