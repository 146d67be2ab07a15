"""Points and polylines as rows of a diagram's table."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray


def shape_table(elements: Mapping[str, Iterable[ArrayLike]], **columns: object) -> pd.DataFrame:
    """Rows of `columns`, element, part, x, y (and z), from each element's parts: arrays (m, 2) or (m, 3)."""
    frames = []
    for element, parts in elements.items():
        for part, points in enumerate(parts):
            coordinates = dict(zip("xyz", np.atleast_2d(np.asarray(points, float)).T, strict=False))
            frames.append(pd.DataFrame({**columns, "element": element, "part": part, **coordinates}))
    return pd.concat(frames, ignore_index=True)


def circle(radius: float, centre: ArrayLike = (0, 0), points: int = 181) -> NDArray:
    """A closed polyline (points, 2), anticlockwise from the right."""
    angles = np.linspace(0, 2 * np.pi, points)
    return np.asarray(centre) + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def close_polygon(vertices: ArrayLike) -> NDArray:
    """A polygon's vertices (n, 2), with the first repeated at the end."""
    return np.pad(np.asarray(vertices), ((0, 1), (0, 0)), mode="wrap")


def stack_classes(classes: list[NDArray]) -> tuple[NDArray, NDArray]:
    """Each class's points as one sample (n, d), and its labels (n,)."""
    return np.concatenate(classes), np.repeat(np.arange(len(classes)), [len(points) for points in classes])
