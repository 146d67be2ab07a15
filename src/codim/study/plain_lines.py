"""A compiled shortcut through a table's plain lines. It stops at any other, and leaves that to `table`."""

from fractions import Fraction

import numpy as np
from numba import njit
from numpy.typing import NDArray

LABEL, IGNORED = -1, -2
_LF, _CR, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO, _LOWER_E, _UPPER_E = b'\n\r "+-0eE'
_LONGEST_TEXT, _MOST_DIGITS, _LARGEST_EXPONENT = 1000, 19, 100
# Each power of ten as the sum of two floats.
_EXACT_POWERS = [Fraction(10) ** exponent for exponent in range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1)]
_POWERS = np.array([(float(power), float(power - Fraction(float(power)))) for power in _EXACT_POWERS])


def read_plain_lines(text: str, roles: NDArray, delimiter: str, decimal: str) -> tuple[NDArray, list[str], str]:
    """The values (n, features) and labels of the plain lines that `text` starts with, and the rest of it.

    `roles` (columns,) holds each column's place among the features, or LABEL or IGNORED.
    """
    content = text.encode()
    data = np.frombuffer(content if content.endswith(b"\n") else content + b"\n", np.uint8)
    # A cell takes at least a byte, which bounds the rows. Pages that are never written cost nothing.
    values, written = np.empty((len(data) // len(roles) + 1, roles.max() + 1)), np.empty_like(data)
    mark = ord(decimal) if decimal in {".", ","} - {delimiter} else -1
    rows, used, length = _lines(data, roles, ord(delimiter), mark, values, written)
    labels = list(map(str.strip, written[:length].tobytes().decode().split("\n")[:rows]))
    return (values[:rows].copy(), labels, content[used:].decode()) if all(labels) else (values[:0].copy(), [], text)


@njit(cache=True, nogil=True)
def _lines(
    data: NDArray, roles: NDArray, delimiter: int, mark: int, values: NDArray, labels: NDArray
) -> tuple[int, int, int]:
    """Fills `values`, and `labels` with a line each. Returns the rows, and their bytes in `data` and `labels`."""
    row = used = length = 0
    while used < len(data):
        at, written = used, length
        for column in range(len(roles)):
            while data[np.uint64(at)] == _SPACE:
                at += 1
            quoted = data[np.uint64(at)] == _QUOTE
            first = at = at + quoted
            if roles[column] >= 0:
                value, at = _number(data, at, mark)
                if np.isnan(value):
                    return row, used, length
                values[row, roles[column]] = value
            else:
                while data[at] >= _SPACE and data[at] != _QUOTE and (quoted or data[at] != delimiter):
                    if roles[column] == LABEL:
                        labels[written] = data[at]
                        written += 1
                    at += 1
            if at - first > _LONGEST_TEXT or (quoted and data[at] != _QUOTE):
                return row, used, length
            at += quoted
            last = column == len(roles) - 1
            at += last and data[at] == _CR
            if data[np.uint64(at)] != (_LF if last else delimiter):
                return row, used, length
            at += 1
        labels[written] = _LF
        row, used, length = row + 1, at, written + 1
    return row, used, length


@njit(cache=True, nogil=True, inline="always")
def _number(data: NDArray, at: int, mark: int) -> tuple[float, int]:
    """The number that starts at `at`, just as Python would round it, or NaN; and where it ends."""
    sign, at = _sign(data, at)
    whole, digits, end = _digits(data, at, np.uint64(0), 0)
    seen, exponent = end - at, 0
    if data[np.uint64(end)] == mark:
        at = end + 1
        whole, digits, end = _digits(data, at, whole, digits)
        seen, exponent = seen + end - at, at - end
    if data[np.uint64(end)] == _LOWER_E or data[np.uint64(end)] == _UPPER_E:
        direction, at = _sign(data, end + 1)
        size, _, end = _digits(data, at, np.uint64(0), 0)
        seen *= 0 < end - at < 5
        exponent += direction * int(np.int64(size))
    plain = seen > 0 and digits <= _MOST_DIGITS and abs(exponent) <= _LARGEST_EXPONENT
    return sign * _scaled(whole, exponent) if plain else np.nan, end


@njit(cache=True, nogil=True, inline="always")
def _sign(data: NDArray, at: int) -> tuple[int, int]:
    byte = data[np.uint64(at)]
    return 1 - 2 * (byte == _MINUS), at + ((byte == _MINUS) | (byte == _PLUS))


@njit(cache=True, nogil=True, inline="always")
def _digits(data: NDArray, at: int, whole: np.uint64, count: int) -> tuple[np.uint64, int, int]:
    """Appends a run of digits to `whole`, which has `count` of them after its leading zeros."""
    while True:
        digit = np.uint64(data[np.uint64(at)]) - np.uint64(_ZERO)  # Lower bytes wrap around.
        if digit > np.uint64(9):
            break
        whole, at = whole * np.uint64(10) + digit, at + 1
        count += int((count > 0) | (digit > np.uint64(0)))
    return whole, count, at


@njit(cache=True, nogil=True)
def _scaled(whole: np.uint64, exponent: int) -> float:
    """whole·10^exponent, correctly rounded, or NaN where twice float64's precision can't tell."""
    if whole < np.uint64(2**53) and -22 <= exponent <= 22:  # Both are exact, so there is one rounding (Clinger).
        power = _POWERS[_LARGEST_EXPONENT + abs(exponent), 0]
        return float(whole) / power if exponent < 0 else float(whole) * power
    head = float(whole)
    tail = float(np.int64(whole - np.uint64(head)))
    power, correction = _POWERS[_LARGEST_EXPONENT + exponent, 0], _POWERS[_LARGEST_EXPONENT + exponent, 1]
    (a, b), (c, d), product = _halves(head), _halves(power), head * power
    rest = (a * c - product + a * d + b * c + b * d) + (head * correction + tail * power)  # Dekker's product
    doubt = product * 2.0**-98 * (exponent != 0)
    return product + rest if product + (rest - doubt) == product + (rest + doubt) else np.nan


@njit(cache=True, nogil=True, inline="always")
def _halves(value: float) -> tuple[float, float]:
    spread = value * (2.0**27 + 1)
    high = spread - (spread - value)
    return high, value - high
