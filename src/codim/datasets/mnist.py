"""MNIST (LeCun, Cortes and Burges), from a folder or a mirror, and always verified."""

import hashlib
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from numpy.typing import NDArray

from codim.datasets.dataset import Dataset
from codim.datasets.idx import decompress, parse_idx
from codim.datasets.mnist_files import CHECKSUMS, FILES
from codim.errors import UserError
from codim.progress import logger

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
