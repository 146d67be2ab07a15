"""MNIST (LeCun, Cortes and Burges) and its IDX format, from a folder or a mirror, and always verified."""

import gzip
import hashlib
import math
import zlib
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from numpy.typing import NDArray

from codim.datasets.dataset import Dataset
from codim.datasets.mnist_files import CHECKSUMS, FILES
from codim.errors import UserError
from codim.progress import logger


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


_MANUAL_ROUTE = (
    f"Put {', '.join(FILES.values())} (gzipped or not) in one folder, and name it in the environment "
    "variable CODIM_MNIST_DIR or the config key mnist.folder."
)


def read_mnist(
    folder: Path | str | None = None,
    *,
    mirrors: Sequence[str] = (),
    checksums: Mapping[str, str] | None = None,
    training_images: int | None = None,
) -> Dataset:
    """MNIST as a `Dataset` of images (n, 1, 28, 28) with pixels from 0 to 1. Each file's checksum is verified.

    Args:
        folder: The folder that holds the four IDX files, gzipped or not.
        mirrors: Addresses of such folders, to download from in turn if there is no `folder`. Give one or the other.
        checksums: The SHA-256 of each decompressed file, to read another data set that has MNIST's file names.
        training_images: How many of the training images to keep, from the first on. By default all are kept.
    """
    arrays: dict[str, NDArray] = {}
    for part, name in FILES.items():
        checksum = (checksums or CHECKSUMS)[part]
        content = _read(Path(folder).expanduser(), name, checksum) if folder else _download(mirrors, name, checksum)
        values = parse_idx(content)
        arrays[part] = values[:, None] / np.float32(255) if part.endswith("images") else values.astype(np.int64)
    x_train, y_train, x_test, y_test = arrays.values()
    return Dataset(x_train[:training_images], y_train[:training_images], x_test, y_test, bounds=(0.0, 1.0))


def _read(folder: Path, name: str, checksum: str) -> bytes:
    # Some archives spell the name train-images.idx3-ubyte.
    found = [p for p in sorted(folder.glob("*")) if p.name.lower().removesuffix(".gz").replace(".", "-") == name]
    faults = []
    for path in found:
        try:
            return _verify(path.read_bytes(), checksum)
        except (OSError, ValueError) as error:
            faults.append(f"{path}: {error}.")
    raise UserError(f"{' '.join(faults) or f'{folder} has no {name} or {name}.gz.'} {_MANUAL_ROUTE}")


def _download(mirrors: Sequence[str], name: str, checksum: str) -> bytes:
    faults = []
    for mirror in mirrors:
        url = f"{mirror.rstrip('/')}/{name}.gz"
        logger.info("downloading %s", url)
        try:
            with urlopen(url, timeout=30) as response:
                return _verify(response.read(), checksum)
        except (OSError, HTTPException, ValueError) as error:
            faults.append(f"{url}: {error}")
    raise UserError("\n".join([f"No mirror gave a good {name}.", *faults, _MANUAL_ROUTE]))


def _verify(content: bytes, checksum: str) -> bytes:
    content = decompress(content)
    if hashlib.sha256(content).hexdigest() != checksum:
        raise ValueError(f"its contents do not have the checksum {checksum}")
    return content
