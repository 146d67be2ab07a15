"""The block that LeNet and Madry's network are made of, forward and back on arrays."""

import numpy as np
from numba import njit
from numpy.typing import NDArray
from torch import nn

from codim.engines.vectors import loader, store
from codim.kernels import kernel
from codim.models.convnet import GreyConv2d
from codim.models.structure import weights_of

# A convolution, 2 × 2 max pooling and a ReLU as one sparse operation, on images (n, height, width, channels).
#
# Going forward, zero inputs are skipped. Going back, only a pool's winner has a gradient, and only if it is positive.


WIDE, NARROW = 64, 32  # filters summed at once: 64 fill half of AVX2's registers
STRIP = 8  # a filter's rows are padded with zeros to a multiple of this
_CACHED_WEIGHTS = 6144  # 24 kB, which stay in the nearest cache while they pass over an image
OFF = 4  # in place of a winner, 0 to 3


_load_wide, _load_narrow, _load_strip = loader(WIDE), loader(NARROW), loader(STRIP)


@kernel()
def convolve(x: NDArray, panels: NDArray, bias: NDArray, padding: int, out: NDArray, winners: NDArray) -> None:
    """Fill `out` and `winners`, both (n, pooled height, pooled width, filters).

    `panels` is (filters / lanes, size, size, channels, lanes), and `bias` (filters / lanes, lanes).
    """
    _, height, width, channels = x.shape
    _, size, _, _, lanes = panels.shape
    rows, columns = 2 * out.shape[1], 2 * out.shape[2]
    values, places = np.empty(x[0].size + 1, np.float32), np.empty(x[0].size + 1, np.uint32)
    starts = np.empty((height, width + 2 * padding + 1), np.uint32)
    sums = np.empty((rows, columns, lanes), np.float32)
    flat, taps_at_once = sums.reshape(-1), max(1, _CACHED_WEIGHTS // (channels * lanes))
    for image in range(len(x)):
        _list_inputs(x[image], padding, lanes, values, places, starts)
        for panel in range(len(panels)):
            for pixel in range(rows * columns):
                for lane in range(0, lanes, NARROW):
                    store(flat, (pixel * lanes + lane,), _load_narrow(bias, (panel, lane)))
            for tap in range(size):
                weights = panels[panel, tap].reshape(-1)
                for left in range(0, size, taps_at_once):
                    right = min(size, left + taps_at_once)
                    for row in range(max(0, padding - tap), min(rows, height + padding - tap)):
                        line = row + tap - padding
                        for column in range(columns):
                            at, shift = (row * columns + column) * lanes, column * channels * lanes
                            inputs = range(starts[line, column + left], starts[line, column + right])
                            if lanes == WIDE:
                                wide = _load_wide(flat, (at,))
                                for k in inputs:
                                    wide = wide + values[k] * _load_wide(weights, (places[k] - shift,))
                                store(flat, (at,), wide)
                            else:
                                narrow = _load_narrow(flat, (at,))
                                for k in inputs:
                                    narrow = narrow + values[k] * _load_narrow(weights, (places[k] - shift,))
                                store(flat, (at,), narrow)
            _pool(sums, panel * lanes, out[image], winners[image])


@njit(nogil=True)
def _list_inputs(image: NDArray, padding: int, lanes: int, values: NDArray, places: NDArray, starts: NDArray) -> None:
    """List the non-zero inputs, their places in a padded row, and where each padded pixel's inputs start."""
    height, width, channels = image.shape
    count = np.uint32(0)
    for row in range(height):
        for column in range(width + 2 * padding + 1):
            starts[row, column] = count
            if padding <= column < padding + width:
                for channel in range(channels):
                    value = image[row, np.uint64(column - padding), channel]
                    values[count], places[count] = value, (column * channels + channel) * lanes
                    # Skipping a few inputs would cost more in mispredicted branches than it saves.
                    count = np.uint32(count + ((value != 0) | (channels < 4)))


@njit(nogil=True)
def _pool(sums: NDArray, first: int, out: NDArray, winners: NDArray) -> None:
    """Pool each 2 × 2 block of `sums`. As in torch, the first of equals wins, and NaN beats any number."""
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            top, left = np.uint64(2 * row), np.uint64(2 * column)
            bottom, right = np.uint64(2 * row + 1), np.uint64(2 * column + 1)
            for lane in range(min(sums.shape[2], out.shape[2] - first)):
                best, winner = _duel(np.float32(0), np.int32(OFF), sums[top, left, lane], 0)
                best, winner = _duel(best, winner, sums[top, right, lane], 1)
                best, winner = _duel(best, winner, sums[bottom, left, lane], 2)
                best, winner = _duel(best, winner, sums[bottom, right, lane], 3)
                out[row, column, np.uint64(first + lane)], winners[row, column, np.uint64(first + lane)] = best, winner


@njit(nogil=True)
def _duel(best: np.float32, winner: np.int32, value: np.float32, corner: int) -> tuple[np.float32, np.int32]:
    wins = (value > best) | (value != value)
    return value if wins else best, np.int32(corner) if wins else winner


@kernel()
def spread(gradient: NDArray, winners: NDArray, panels: NDArray, strips: NDArray, canvas: NDArray) -> None:
    """Add each winner's gradient times its filter to its window of `canvas`, the padded images.

    `panels` is (parts, filters, WIDE): the flat filters, cut up. `strips` holds each strip's place in a window.
    """
    _, rows, columns, width = gradient.shape
    values, filters = np.empty(rows * columns * width + 1, np.float32), np.empty(rows * columns * width + 1, np.uint32)
    starts, windows = np.zeros(4 * rows * columns + 1, np.uint32), np.empty(4 * rows * columns + 1, np.int64)
    zeros, sums = np.zeros(WIDE, np.float32), np.empty(WIDE, np.float32)
    for image in range(len(gradient)):
        count = _list_winners(gradient[image], winners[image], canvas[image], values, filters, starts, windows)
        pixels = canvas[image].reshape(-1)
        for part in range(len(panels)):
            weights = panels[part].reshape(-1)
            for pixel in range(count):
                total = _load_wide(zeros, (0,))
                for k in range(starts[pixel], starts[pixel + 1]):
                    total = total + values[k] * _load_wide(weights, (filters[k] * WIDE,))
                store(sums, (0,), total)
                for strip in range(WIDE // STRIP):
                    at = windows[pixel] + strips[part, strip]
                    store(pixels, (at,), _load_strip(pixels, (at,)) + _load_strip(sums, (strip * STRIP,)))


@njit(nogil=True)
def _list_winners(
    gradient: NDArray,
    winners: NDArray,
    canvas: NDArray,
    values: NDArray,
    filters: NDArray,
    starts: NDArray,
    windows: NDArray,
) -> int:
    """Group one image's winners by the pixel that they won at, and return how many pixels have any."""
    found, pixels = np.uint32(0), 0
    # Corners go outermost, so that successive windows overlap less and their writes wait less.
    for corner in range(4):
        for column in range(gradient.shape[1]):
            for row in range(gradient.shape[0]):
                for owner in range(gradient.shape[2]):
                    values[found], filters[found] = gradient[row, column, owner], owner
                    found = np.uint32(found + (winners[row, column, owner] == corner))
                top, left = 2 * row + corner // 2, 2 * column + corner % 2
                windows[pixels], starts[pixels + 1] = (top * canvas.shape[1] + left) * canvas.shape[2], found
                pixels += found > starts[pixels]
    return pixels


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
