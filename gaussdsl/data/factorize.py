"""The distinct cells of a long column of text, in a few passes over arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gaussdsl.arrays import Array, Ints

CACHED_BITS = 18  # a table of 2**18 slots stays in the processor's cache


def factorize(cells: Any, hashes: Callable[[Any, int], Array], seed: int = 0) -> tuple[Ints, Ints]:
    """Codes, and one row for each distinct cell: `cells[rows][codes]` equals `cells`.

    Each cell goes to the slot of its 64-bit hash, and each slot keeps one row. Every cell is then compared
    with its slot's, and the few that differ go round again with another seed: no collision merges two labels.
    """
    bits = min(len(cells).bit_length() + 1, CACHED_BITS + 3 * seed)
    slots = (hashes(cells, seed) >> np.uint64(64 - bits)).view(np.int64)
    table = np.full(1 << bits, -1)
    table[slots] = np.arange(len(slots))
    used = np.flatnonzero(table >= 0)
    rows = table[used]
    table[used] = np.arange(len(used))
    codes = table.take(slots)
    if len(rows) < len(cells) and len(left := np.flatnonzero(np.asarray(cells[rows][codes] != cells))):
        their_codes, their_rows = factorize(cells[left], hashes, seed + 1)
        codes[left] = their_codes + len(rows)
        rows = np.concatenate([rows, left[their_rows]])
    return codes, rows


def fixed_width_hashes(cells: Array, seed: int) -> Array:
    """For numpy's own text: the characters times random odd numbers, summed and then stirred."""
    characters = np.ascontiguousarray(cells).view(np.uint32).reshape(len(cells), -1)
    weights = np.random.default_rng(seed).integers(
        2**64, size=characters.shape[1], dtype=np.uint64
    ) | np.uint64(1)
    sums = np.einsum("ij,j->i", characters, weights)
    return np.asarray((sums ^ (sums >> np.uint64(32))) * weights[0])
