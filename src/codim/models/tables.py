"""A caller's DataFrame as an array with a feature for each column, and back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from codim.datasets.columns import Columns
from codim.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

_PLAIN = frozenset(map(np.dtype, np.typecodes["AllInteger"] + np.typecodes["Float"]))


@dataclass(frozen=True)
class FrameCodec(Columns):
    """Turns each column into one feature. Where it holds no numbers, that is a value's place among its `categories`."""

    single: tuple[Any, ...] = ()  # the columns of float32, in which a model may compute differently

    @classmethod
    def of(cls, frame: pd.DataFrame) -> FrameCodec:
        if frame.columns.has_duplicates:
            raise UserError(f"x has more than one column named {frame.columns[frame.columns.duplicated()][0]!r}")
        coded = frame.iloc[:, [place for place, kind in enumerate(frame.dtypes) if kind.kind not in "iuf"]]
        known = {name: column.drop_duplicates().array for name, column in coded.items()}
        return cls(list(frame.columns), known, single=tuple(frame.columns[frame.dtypes == np.float32]))

    def features(self) -> dict[str, slice]:
        return {name: slice(place, place + 1) for place, name in enumerate(self.names or ())}

    def rows(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """Encode any table. Only its numbers guide an attack, so the first category stands in for unknown ones."""
        import pandas as pd

        # Taking a column out costs pandas as much as copying ten thousand values, so plain numbers go together.
        rows, kinds = np.empty(frame.shape), zip(frame.columns.tolist(), frame.dtypes, strict=True)
        plain = np.array([kind in _PLAIN and name not in self.categories for name, kind in kinds], bool)
        rows[:, plain] = frame.iloc[:, plain].to_numpy(float)
        for place, (name, column) in zip(np.flatnonzero(~plain), frame.iloc[:, ~plain].items(), strict=True):
            if name in self.categories:
                rows[:, place] = pd.Index(self.categories[name]).get_indexer(column).clip(0)
            else:
                rows[:, place] = column.to_numpy(float, na_value=np.nan)
        return rows

    def frame(self, x: NDArray) -> pd.DataFrame:
        import pandas as pd

        single = set(self.single)
        if not self.categories and len(single) in (0, x.shape[1]):
            values = x.astype(np.float32 if single else float, order="F")
            return pd.DataFrame(values, columns=pd.Index(self.names), copy=False)
        columns = {}
        for name, values in zip(self.names or (), x.T, strict=True):
            if name in self.categories:
                places = np.nan_to_num(values, nan=-1).round().astype(int)
                columns[name] = pd.array(self.categories[name]).take(places, allow_fill=True)
            else:
                columns[name] = values.astype(np.float32 if name in single else float)
        return pd.DataFrame(columns)
