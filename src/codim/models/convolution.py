"""The block that LeNet and Madry's network are made of, forward and back on arrays."""

import numpy as np
from numpy.typing import NDArray

from codim.models.convolution_kernel import NARROW, OFF, STRIP, WIDE, collect, convolve, spread

Memo = tuple[NDArray, NDArray]


class PooledConvolution:
    """relu(max_pool(convolution)) on float32 images (n, height, width, channels). It copies the weights."""

    def __init__(self, weight: NDArray, bias: NDArray, padding: int) -> None:
        self.filters, self.channels, self.size, _ = weight.shape
        self.weight, self.padding = weight, padding
        lanes, by_filter = WIDE if self.filters > NARROW else NARROW, weight.transpose(0, 2, 3, 1)
        self.panels = _in_panels(by_filter.reshape(self.filters, -1).T, lanes).reshape(-1, *by_filter.shape[1:], lanes)
        self.bias = _in_panels(bias[None], lanes).reshape(-1, lanes)
        self.row_length = -(-self.size * self.channels // STRIP) * STRIP
        rows = np.zeros((self.filters, self.size, self.row_length), np.float32)
        rows[..., : self.size * self.channels] = by_filter.reshape(self.filters, self.size, -1)
        self.parts = _in_panels(rows.reshape(self.filters, -1), WIDE)

    def forward(self, x: NDArray) -> tuple[NDArray, Memo]:
        shape = len(x), *((side + 2 * self.padding - self.size + 1) // 2 for side in x.shape[1:3]), self.filters
        out, winners = np.empty(shape, np.float32), np.empty(shape, np.uint8)
        convolve(np.ascontiguousarray(x), self.panels, self.bias, self.padding, out, winners)
        return out, (x, winners)

    def backward(self, gradient: NDArray, memo: Memo, *, inputs: bool = True, weights: bool = False) -> list[NDArray]:
        gradient, found = np.ascontiguousarray(gradient), []
        if inputs:
            canvas, inside, strips = self._canvas(memo[0])
            spread(gradient, memo[1], self.parts, strips, canvas)
            found.append(inside)
        return [*found, *self._weight_gradients(gradient, *memo)] if weights else found

    def _weight_gradients(self, gradient: NDArray, x: NDArray, winners: NDArray) -> tuple[NDArray, NDArray]:
        parts = _aligned_zeros(*self.parts.shape)
        canvas, inside, strips = self._canvas(x)
        inside[...] = x
        collect(gradient, winners, parts, strips, canvas)
        flat = parts.transpose(1, 0, 2).reshape(self.filters, -1)[:, : self.size * self.row_length]
        rows = flat.reshape(self.filters, self.size, -1)[..., : self.size * self.channels]
        weight = np.empty_like(self.weight)
        weight[...] = rows.reshape(self.filters, self.size, self.size, -1).transpose(0, 3, 1, 2)
        return weight, (gradient * (winners != OFF)).reshape(-1, self.filters).sum(0)

    def _canvas(self, x: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Padded images of zeros, the part of them that stands for `x`, and each strip's place in a window."""
        (count, height, width, channels), margin = x.shape, self.padding
        stride = (width + 2 * margin) * channels
        rows, along = np.divmod(np.arange(0, len(self.parts) * WIDE, STRIP), self.row_length)
        strips = (rows * stride + along).reshape(len(self.parts), -1)
        # The strips' zero padding runs past a window, so the last windows need room below them.
        spare = int(rows[-1]) + 1 - self.size + -(-STRIP // stride)
        canvas = _aligned_zeros(count, height + 2 * margin + spare, width + 2 * margin, channels)
        return canvas, canvas[:, margin : margin + height, margin : margin + width], strips


def _in_panels(matrix: NDArray, lanes: int) -> NDArray:
    """(panels, rows, lanes): the matrix cut into slices of `lanes` columns, the last filled up with zeros."""
    panels = _aligned_zeros(-(-matrix.shape[1] // lanes), len(matrix), lanes)
    for panel, first in zip(panels, range(0, matrix.shape[1], lanes), strict=True):
        panel[:, : matrix.shape[1] - first] = matrix[:, first : first + lanes]
    return panels


def _aligned_zeros(*shape: int) -> NDArray:
    """A vector that straddles two cache lines takes twice as long to load."""
    count = int(np.prod(shape))
    block = np.zeros(count + 16, np.float32)
    first = -block.ctypes.data % 64 // 4
    return block[first : first + count].reshape(shape)
