"""Long arrays a block at a time, so that each stays in the cache, and on a few threads."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

BLOCK = 2**17  # numbers
FEWEST_CASES = 1024  # in a block, as numpy is slow along a short last axis
THREADS = min(os.cpu_count() or 1, 4)  # past which memory is the limit

Item = TypeVar("Item")
Found = TypeVar("Found")


def side_by_side(function: Callable[[Item], Found], items: Sequence[Item]) -> list[Found]:
    if len(items) < 2 or THREADS < 2:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, items))


def in_blocks(function: Callable[[slice], Found], cases: int, numbers: int) -> list[Found]:
    """A function of each run of the `cases`, each of which has this many `numbers`."""
    size = max(FEWEST_CASES, BLOCK // max(numbers, 1))
    return side_by_side(function, [slice(start, start + size) for start in range(0, cases, size)])
