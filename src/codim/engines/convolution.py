"""The block that LeNet and Madry's network are made of, forward and back on arrays."""

import numpy as np
from numpy.typing import NDArray
from torch import nn

from codim.engines.convolution_kernel import NARROW, STRIP, WIDE, convolve, spread
from codim.models.convnet import GreyConv2d
from codim.models.structure import weights_of

Memo = tuple[NDArray, NDArray]


class PooledConvolution:
    """The layer relu(max_pool(convolution)) on float32 images (n, height, width, channels). It copies the weights."""

    def __init__(self, weight: NDArray, bias: NDArray, padding: int) -> None:
        self.filters, self.channels, self.size, _ = weight.shape
        self.padding = padding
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

    def backward(self, gradient: NDArray, memo: Memo) -> NDArray:
        (count, height, width, channels), margin = memo[0].shape, self.padding
        stride = (width + 2 * margin) * channels
        rows, along = np.divmod(np.arange(0, len(self.parts) * WIDE, STRIP), self.row_length)
        strips = (rows * stride + along).reshape(len(self.parts), -1)
        # The strips' zero padding runs past a window, so the last windows need room below them.
        spare = int(rows[-1]) + 1 - self.size + -(-STRIP // stride)
        canvas = _aligned_zeros(count, height + 2 * margin + spare, width + 2 * margin, channels)
        spread(np.ascontiguousarray(gradient), memo[1], self.parts, strips, canvas)
        return canvas[:, margin : margin + height, margin : margin + width]


def pooled_convolution(
    layers: list[nn.Module], shape: tuple[int, ...]
) -> tuple[PooledConvolution, tuple[int, ...]] | None:
    """The layer and its output's shape, if these are a convolution, then 2 × 2 pooling and a ReLU in either order."""
    kinds = [type(layer) for layer in layers]
    if len(shape) != 3 or kinds[0] not in (nn.Conv2d, GreyConv2d) or set(kinds[1:]) != {nn.MaxPool2d, nn.ReLU}:
        return None
    convolution, pool, weights = layers[0], layers[kinds.index(nn.MaxPool2d)], weights_of(layers[0])
    assert isinstance(convolution, nn.Conv2d) and isinstance(pool, nn.MaxPool2d)
    size, padding = convolution.kernel_size[0], convolution.padding[0]
    if weights is None or isinstance(padding, str):
        return None
    required = (
        *((convolution.kernel_size, size), (convolution.padding, padding)),
        *((convolution.stride, 1), (convolution.dilation, 1), (convolution.groups, 1)),
        *((pool.kernel_size, 2), (pool.stride, 2), (pool.padding, 0), (pool.dilation, 1)),
        *((pool.ceil_mode, False), (pool.return_indices, False)),
    )
    sides = [(side + 2 * padding - size + 1) // 2 for side in shape[1:]]
    standard = all(found in (value, (value, value)) for found, value in required)
    fits = weights[0].shape == (convolution.out_channels, shape[0], size, size) and min(*sides, *weights[0].shape) > 0
    if not (
        standard and fits and padding >= 0 and convolution.padding_mode == "zeros" and weights[0].dtype == np.float32
    ):
        return None
    return PooledConvolution(*weights, padding), (convolution.out_channels, *sides)


def _in_panels(matrix: NDArray, lanes: int) -> NDArray:
    """The matrix cut into slices (panels, rows, lanes) of `lanes` columns, the last filled up with zeros."""
    panels = _aligned_zeros(-(-matrix.shape[1] // lanes), len(matrix), lanes)
    for panel, first in zip(panels, range(0, matrix.shape[1], lanes), strict=True):
        panel[:, : matrix.shape[1] - first] = matrix[:, first : first + lanes]
    return panels


def _aligned_zeros(*shape: int) -> NDArray:
    """Zeros that start at a cache line. A vector that straddles two lines takes twice as long to load."""
    count = int(np.prod(shape))
    block = np.zeros(count + 16, np.float32)
    first = -block.ctypes.data % 64 // 4
    return block[first : first + count].reshape(shape)
