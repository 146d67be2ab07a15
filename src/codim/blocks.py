"""Share blocks of rows among as many threads as BLAS is allowed."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from threadpoolctl import ThreadpoolController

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


def for_each_block(work: Callable[[slice], None], count: int, size: int) -> None:
    """Call `work` on slices of at most `size` rows that cover range(count)."""
    blocks = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    threads = min(thread_count(), len(blocks)) if len(blocks) > 1 else 1
    # BLAS's limit is global, so only one caller at a time may lower and restore it.
    if threads < 2 or not _pool_in_use.acquire(blocking=False):
        for block in blocks:
            work(block)
        return
    try:
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, blocks))
    finally:
        _pool_in_use.release()
