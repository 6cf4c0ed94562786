"""The triangular factor of a tall matrix, a piece at a time: by its Gram matrix if that is safe, or by QR."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.engine.lapack import cholesky, invert_lower

CHUNK = 1 << 18  # numbers handled at a time, which stay in the cache
GRAM_LOSS = 1e5  # the most by which squaring may magnify rounding


def triangle(blocks: Sequence[Floats], shift: Floats | None, weight: Floats | None) -> Floats:
    """R with R'R = Z'Z, where Z is the blocks side by side; or, given a shift, [1, Z - shift]."""
    gram = sum(chunk.T @ chunk for chunk in _chunks(blocks, shift, weight))
    assert isinstance(gram, np.ndarray)
    if not np.isfinite(gram).all():
        return gram
    scale = np.sqrt(gram.diagonal())
    safe = np.where(scale > 0, scale, 1)
    lower = cholesky((gram / safe / safe[:, None] + np.diag(scale == 0))[None])[0]
    root = lower.T * scale
    if (invert_lower(lower) ** 2).sum(0).max() <= GRAM_LOSS:
        return root
    roots = np.concatenate([np.linalg.qr(chunk, "r") for chunk in _chunks(blocks, shift, weight)])
    return np.asarray(np.linalg.qr(roots, "r"))


def _chunks(blocks: Sequence[Floats], shift: Floats | None, weight: Floats | None) -> Iterator[Floats]:
    ones = int(shift is not None)
    count, width = len(blocks[0]), ones + sum(block.shape[1] for block in blocks)
    by_row = max(blocks, key=lambda block: block.shape[1]).flags.c_contiguous and width > 4 * len(blocks)
    buffer = np.empty((min(count, max(CHUNK // width, 8 * width)), width), order="C" if by_row else "F")
    for start in range(0, count, len(buffer)):
        chunk, rows, at = buffer[: count - start], slice(start, start + len(buffer)), ones
        for block in blocks:
            span = slice(at, at := at + block.shape[1])
            np.subtract(
                block[rows], 0 if shift is None else shift[span.start - 1 : at - 1], out=chunk[:, span]
            )
        chunk[:, :ones] = 1
        if weight is not None:
            chunk *= np.sqrt(weight[rows, None])
        yield chunk
