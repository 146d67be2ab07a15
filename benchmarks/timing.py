"""Processor time on one core, as rows of a Markdown table."""

import time
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy.linalg  # noqa: F401 (Numba would load its BLAS only after the limit is set)
import torch
from threadpoolctl import threadpool_limits

Work = Callable[[], object]


def one_core() -> None:
    threadpool_limits(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


def seconds(work: Work, repeats: int = 1) -> float:
    """The least of `repeats` runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


@cache
def peak_flops() -> float:
    """The best rate of a large float32 matrix product, which BLAS runs at the processor's limit."""
    square = np.ones((1536, 1536), np.float32)
    return 2 * len(square) ** 3 / seconds(lambda: square @ square, 8)


def header() -> None:
    print(f"\nPeak: {peak_flops() / 1e9:.0f} GFLOP/s\n")
    print("| Call | codim (ms) | Fastest peer | Ratio | At peak |\n|---|---|---|---|---|")


def report(task: str, ours: Work, peers: dict[str, Work], flops: float | None = None) -> None:
    """`flops` counts the matrix products that the task cannot avoid. At peak, they would take the share shown."""
    for work in (ours, *peers.values()):  # whoever goes first pays for the allocator's growth
        work()
    mine, times = _quickest(ours), {name: _quickest(work) for name, work in peers.items()}
    peer = min(times, key=times.__getitem__, default="")
    ratio = f"{times[peer] / mine:.1f}x" if peer else ""
    share = f"{flops / peak_flops() / mine:.0%}" if flops else ""
    print(f"| {task} | {float(f'{1e3 * mine:.3g}'):g} | {peer} | {ratio} | {share} |", flush=True)


def _quickest(work: Work) -> float:
    first = seconds(work)
    return first if first > 2 else min(first, seconds(work, 1 if first > 0.5 else 3 if first > 0.05 else 20))
