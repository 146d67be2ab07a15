"""Store a dataset, and all that it takes to speak of it in its user's terms."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import h5py
import numpy as np

from codim.cache import store
from codim.datasets.dataset import Columns, Dataset

_DATASET_ARRAYS = ("x_train", "y_train", "x_test", "y_test")


@dataclass(frozen=True)
class Description:
    """What leads from the numbers of a `Dataset` back to the data that `read_data` was given.

    Attributes:
        classes: The label of each class number.
        places: The name of each training row and then of each test row: its ID, its file or its line.
        notes: Sentences on what was skipped, left out, dropped or filled in.
        was_split: Whether codim chose the test rows.
        own: The data's own columns and units. `own.frame(x)` turns points back into rows of the table.
        label, id: The names of a table's columns of labels and of IDs.
        file_scale: The number that the file's values were divided by.
        from_images: Whether the rows were image files of 8 bits.
    """

    classes: list[str]
    places: list[str]
    notes: list[str]
    was_split: bool
    own: Columns = field(default_factory=Columns)
    label: str | None = None
    id: str | None = None
    file_scale: float = 1.0
    from_images: bool = False

    @property
    def columns(self) -> list[str] | None:
        return self.own.names

    def column(self, index: int) -> str:
        """The name of a feature."""
        return self.own.feature_name(index)

    def write(self, file: h5py.File) -> None:
        file["description"] = json.dumps({**vars(self), "own": asdict(self.own)})

    @classmethod
    def read(cls, path: Path | str) -> Description:
        with store.open_file(Path(path), "dataset") as file:
            found = json.loads(file["description"][()])
        if "own" not in found:  # as release 0.2.0 wrote it
            names, scale, offset = map(found.pop, ("columns", "spread", "centre"))
            found["own"] = {"names": names, "scale": scale or 1.0, "offset": offset or 0.0}
        return cls(**found | {"own": Columns(**found["own"])})


def write_dataset(file: h5py.File, dataset: Dataset) -> None:
    store.write_arrays(file, {name: getattr(dataset, name) for name in _DATASET_ARRAYS})
    if dataset.fixed is not None:
        file["fixed"] = dataset.fixed
    if dataset.bounds is not None and any(map(np.ndim, dataset.bounds)):  # too large for an attribute
        file["bounds"] = np.stack(np.broadcast_arrays(*dataset.bounds))
    elif dataset.bounds is not None:
        file.attrs["bounds"] = dataset.bounds


def read_dataset(path: Path) -> Dataset:
    with store.open_file(path, "dataset") as file:
        bounds = tuple(file.attrs["bounds"].tolist()) if "bounds" in file.attrs else None
        bounds = tuple(file["bounds"][...]) if "bounds" in file else bounds
        x_train, y_train, x_test, y_test = (file[name][...] for name in _DATASET_ARRAYS)
        return Dataset(x_train, y_train, x_test, y_test, bounds, file["fixed"][...] if "fixed" in file else None)
