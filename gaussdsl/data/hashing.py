"""A 64-bit hash of each row of a table, which is the same in whatever format the table was kept.

Saved posteriors hold these hashes, so they must never change.
"""

import hashlib
from collections.abc import Collection, Iterable

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data.sparse import SparseMatrix
from gaussdsl.data.table import Table

BASE = 0x9E3779B97F4A7C15  # any large odd number


def row_hashes(table: Table, outcomes: Collection[str]) -> Array:
    """Of the outcomes, and of the other columns that have as many rows."""
    cells = {name: _hashable(array) for name, array in table.cells.items()}
    rows = max((len(array) for name, array in cells.items() if name in outcomes), default=0)
    hashes = np.zeros(rows, np.uint64)
    for name in sorted(name for name, array in cells.items() if len(array) == rows > 0):
        hashes += text_hashes([name])
        for column in cells[name].reshape(rows, -1).T:
            if name in table.numbers:
                hashes += _rounded(column)
            else:
                hashes += np.append(text_hashes(table.labels[name].names.tolist()), np.uint64(0))[column]
            hashes = mixed(hashes)
    return hashes


def ordered_hash(hashes: Array) -> int:
    """Σ BASE^i hash_i modulo 2^64, for i from 1."""
    return int(hashes @ np.full(len(hashes), BASE, np.uint64).cumprod())


def text_hashes(texts: Iterable[object]) -> Array:
    encoded = (str(text).encode(errors="replace") for text in texts)
    return np.array(
        [int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) for text in encoded], np.uint64
    )


def mixed(x: Array) -> Array:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))


def _rounded(values: Array) -> Array:
    """The bits that formats agree on: those of single precision, or 40 for a number that needs more."""
    values = np.where(np.isnan(values), np.inf, values + 0.0)
    is_modest = (np.abs(values) < 2.0**20) & (np.abs(values) > 2.0**-100)
    with np.errstate(all="ignore"):
        bits = np.where(is_modest, values.astype(np.float32), values).view(np.uint64)
    return np.asarray((bits + np.uint64(2**11)) >> np.uint64(12))


def _hashable(array: Array | SparseMatrix) -> Array:
    """A sparse row is known by one irregular sum of its values."""
    if isinstance(array, SparseMatrix):
        return array.csr @ np.sqrt(2 + np.arange(array.shape[1]))
    return np.atleast_1d(array)
