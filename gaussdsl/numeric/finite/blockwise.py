"""Long arrays a block at a time, so that each stays in the cache, and on a few threads."""

import os
from collections.abc import Callable
from typing import TypeVar

BLOCK = 2**18  # numbers
FEWEST_CASES = 1024  # in a block, as numpy is slow along a short last axis
MOST_THREADS = 4  # past which memory is the limit

Found = TypeVar("Found")


def in_blocks(function: Callable[[slice], Found], cases: int, numbers: int) -> list[Found]:
    """A function of each run of the `cases`, each of which has this many `numbers`."""
    size = max(FEWEST_CASES, BLOCK // max(numbers, 1))
    blocks = [slice(start, start + size) for start in range(0, cases, size)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (threads := min(cores, MOST_THREADS, len(blocks) // 4)) < 2:
        return list(map(function, blocks))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, blocks))
