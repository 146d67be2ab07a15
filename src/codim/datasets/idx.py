"""The IDX format of MNIST and its relatives."""

import gzip
import math
import zlib

import numpy as np
from numpy.typing import NDArray


def decompress(content: bytes) -> bytes:
    """Unzip `content` if it starts as gzip does. Browsers unzip downloads and may keep the name."""
    try:
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"its gzip stream is cut or damaged ({error})") from error


def parse_idx(content: bytes) -> NDArray[np.uint8]:
    if len(content) < 8 or content[:3] != b"\0\0\x08":
        raise ValueError("it is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"it holds {len(values)} values, but its header promises {shape}")
    return values.reshape(shape)
