"""The ways in which a model may take a point's values. None moves a value away from its neighbours."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from codim.datasets.columns import Columns
from codim.errors import UserError

_MOST_COLOURS = 4


@dataclass(frozen=True)
class Layout:
    """A point has its axis `moved[0]` moved to `moved[1]`, and then takes `shape`, which adds or drops axes of 1, or
    is flat. Or a table's features come in another `order`. `note` tells the user, unless it is the only way.
    """

    shape: tuple[int, ...]
    moved: tuple[int, int] | None = None
    note: str | None = None
    order: tuple[int, ...] | None = None

    def __call__[Array: (Tensor, np.ndarray)](self, x: Array) -> Array:
        if self.order:
            return (
                x.index_select(1, torch.tensor(self.order, device=x.device))
                if isinstance(x, Tensor)
                else x[:, self.order]
            )
        if self.moved:
            axes = list(range(x.ndim))
            axes.insert(self.moved[1], axes.pop(self.moved[0]))
            x = x.permute(axes) if isinstance(x, Tensor) else x.transpose(axes)
        return x.reshape(len(x), *self.shape)


def named_order(wanted: Iterable[str], columns: Columns, width: int) -> Layout:
    """Select the features that a model names. A category is written as `sex=male` or `sex_male`."""
    features = [columns.feature_name(index) for index in range(width)]
    dummies = {f"{name}_{value}": f"{name}={value}" for name, values in columns.categories.items() for value in values}
    wanted = [name if name in features else dummies.get(name, name) for name in wanted]
    if missing := [name for name in wanted if name not in features]:
        raise UserError(f"the model needs the columns {', '.join(map(repr, missing))}, which the data lacks.")
    return Layout((len(wanted),), order=None if wanted == features else tuple(map(features.index, wanted)))


def layouts_of(shape: tuple[int, ...]) -> list[Layout]:
    """List the layouts for points of this `shape`, the plainest first."""
    core, flat = tuple(size for size in shape if size > 1), (math.prod(shape),)
    shapes = [shape, core, (1, *core), (*core, 1)] if len(core) > 1 or len(shape) > 1 else [shape]
    layouts = [Layout(each) for each in dict.fromkeys(shapes) if each]
    flats = [Layout(flat, None, f"The model got each point of shape {shape} flat, with the last axis running fastest.")]
    ends = [(len(shape), 1, "first"), (1, len(shape), "last")] if len(shape) > 2 and core == shape else []
    for source, target, end in ends:
        sizes = list(shape)
        channels = sizes.pop(source - 1)
        if channels <= _MOST_COLOURS or channels < min(sizes):
            sizes.insert(target - 1, channels)
            said = f"The model got each point of shape {shape} with its channels {end}, as {tuple(sizes)}"
            layouts.append(Layout(tuple(sizes), (source, target), f"{said}."))
            flats.append(Layout(flat, (source, target), f"{said}, and then flat."))
    return layouts + flats if len(core) > 1 else layouts
