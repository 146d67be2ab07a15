import gzip
import hashlib
import os
import signal

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test processes run side by side

import numpy as np
import pytest
from hypothesis import settings

from codim.datasets.mnist_files import FILES

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The workflow's tests start first and compile the kernels. Those that would compile them too come last."""
    items.sort(key=lambda item: item.path.parent.name in ("attacks", "certify", "engines", "studies", "training"))


@pytest.fixture(scope="session")
def tiny_mnist(tmp_path_factory):
    """Four gzipped IDX files of noisy bars, one bar a class, and their checksums.

    As in MNIST, most pixels are black. With noise in all of them, 1-NN's exact radii would take half a minute.
    """
    folder, rng, checksums = tmp_path_factory.mktemp("bars"), np.random.default_rng(0), {}
    for split, count in (("train", 300), ("test", 60)):
        labels = rng.permutation(np.arange(count) % 10).astype(np.uint8)
        images = np.zeros((count, 28, 28), np.uint8)
        images[:, 4:24, 12:16] = rng.integers(60, size=(count, 20, 4))
        images[np.arange(count), 4 + 2 * labels, 4:24] = 255
        for part, array in ((f"{split}_images", images), (f"{split}_labels", labels)):
            content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
            (folder / f"{FILES[part]}.gz").write_bytes(gzip.compress(content))
            checksums[part] = hashlib.sha256(content).hexdigest()
    return folder, checksums


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_reaches_children():
    """A shell's background job ignores SIGINT, and the runs that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
