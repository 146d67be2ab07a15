"""Share blocks of rows among as many threads as BLAS is allowed."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

from threadpoolctl import ThreadpoolController

from codim.progress import Progress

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
