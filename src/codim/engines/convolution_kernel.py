"""A convolution, 2 × 2 max pooling and a ReLU as one sparse operation, on images (n, height, width, channels).

Going forward, zero inputs are skipped. Going back, only a pool's winner has a gradient, and only if it is positive.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.engines.row_space_vectors import loader, store
from codim.kernels import kernel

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
