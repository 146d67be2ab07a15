"""Compile kernels with Numba, and run them on blocks of rows in as many threads as BLAS is allowed."""

import os
import re
import sys
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any, cast

from threadpoolctl import ThreadpoolController

from codim.progress import Progress

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Decorate a function as `numba.njit(cache=True, nogil=True, **options)` does, but never run old code.

    Numba builds imported functions and constants into a kernel, yet its cache watches only the kernel's own file. It
    does name its entries after the function, so that name gets a checksum of the other files.
    """
    from numba import njit  # it takes 0.3 s to import

    def decorate(function: Function) -> Function:
        function.__qualname__ += f"_{_sources_checksum(function.__module__):08x}"
        return cast(Function, njit(cache=True, nogil=True, **options)(function))

    return decorate


@cache
def _sources_checksum(module: str) -> int:
    """The CRC of a module, of what it imports from its own package, and so on through modules with compiled code."""
    package, checksum, found = module.partition(".")[0], 0, [module]
    for name in found:
        source = Path(str(sys.modules[name].__file__)).read_text(encoding="utf-8")
        checksum = zlib.crc32(source.encode(), checksum)
        if "from numba" not in source and vars(sys.modules[name]).get("kernel") is not kernel:
            continue
        for home, names in _IMPORT.findall(source):
            for imported in (home, *(f"{home}.{word}" for word in re.findall(r"\w+", names))):
                if imported.startswith(f"{package}.") and imported in sys.modules and imported not in found:
                    found.append(imported)
    return checksum


_REDRAW_SECONDS = 0.25
_pool_in_use = threading.Lock()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """The lower of OMP_NUM_THREADS and BLAS's current limit."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    limits = [int(setting)] if setting.isdigit() and int(setting) > 0 else []
    if limits != [1]:
        limits += [library["num_threads"] for library in _blas().info()]
    return min(limits, default=os.process_cpu_count() or 1)


def for_each_block(work: Callable[[slice], None], count: int, size: int, progress: Progress | None = None) -> None:
    """Call `work` on slices of at most `size` rows that cover range(count).

    Give the `progress` that `work` advances if a block may take long. Python sees Ctrl-C only in its main thread, and
    not during a compiled kernel, so that thread then only waits, and stops the `progress` when it is interrupted.
    """
    blocks = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    threads = min(thread_count(), len(blocks)) if len(blocks) > 1 else 1
    # BLAS's limit is global, so only one caller at a time may lower and restore it.
    if threads > 1 and _pool_in_use.acquire(blocking=False):
        try:
            with _blas().limit(limits=1):
                _in_threads(work, blocks, threads, progress)
        finally:
            _pool_in_use.release()
    elif progress:
        _in_threads(work, blocks, 1, progress)
    else:
        for block in blocks:
            work(block)


def _in_threads(work: Callable[[slice], None], blocks: list[slice], threads: int, progress: Progress | None) -> None:
    with ThreadPoolExecutor(threads) as pool:
        try:
            for result in [pool.submit(work, block) for block in blocks]:
                while progress and not wait([result], _REDRAW_SECONDS).done:
                    progress.advance(0)
                result.result()
        except BaseException:
            if progress:
                progress.stop()
            pool.shutdown(cancel_futures=True)
            raise
