"""The triangular factor of a tall matrix, a piece at a time: by its Gram matrix if that is safe, or by QR."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gaussdsl.arrays import Floats
from gaussdsl.numeric.engine.lapack import cholesky, invert_lower

CHUNK = 1 << 16  # numbers handled at a time, which stay in the cache
WIDE = 16  # columns
GRAM_LOSS = 1e5  # the most by which squaring may magnify rounding


def triangle(blocks: Sequence[Floats], shift: Floats | None, weight: Floats | None) -> Floats:
    """R with R'R = Z'Z, where Z is the blocks side by side; or, given a shift, [1, Z - shift]."""
    gram = _gram(blocks, shift, weight)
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


def _gram(blocks: Sequence[Floats], shift: Floats | None, weight: Floats | None) -> Floats:
    """Z'Z. A wide block that needs no shift or weight is read where it lies."""
    k = int(np.argmax([block.shape[1] for block in blocks]))
    wide, first = blocks[k], sum(block.shape[1] for block in blocks[:k])
    own = first + np.arange(wide.shape[1])
    if shift is None or weight is not None or len(own) < WIDE or shift[own].any() or not wide.flags.forc:
        return np.asarray(sum(chunk.T @ chunk for chunk in _chunks(blocks, shift, weight)))
    gram, at, length = np.zeros((len(shift) + 1,) * 2), 0, max(CHUNK // len(own), 8 * len(own))
    for thin in _chunks([*blocks[:k], *blocks[k + 1 :]], np.delete(shift, own), None, length):
        chunk, at = wide[at : at + length], at + length
        gram[: len(own), : len(own)] += chunk.T @ chunk
        gram[len(own) :] += np.hstack([thin.T @ chunk, thin.T @ thin])
    gram[: len(own), len(own) :] = gram[len(own) :, : len(own)].T
    order = np.append(own + 1, np.delete(np.arange(len(gram)), own + 1)).argsort()
    return gram[np.ix_(order, order)]


def _chunks(
    blocks: Sequence[Floats], shift: Floats | None, weight: Floats | None, length: int = 0
) -> Iterator[Floats]:
    ones = int(shift is not None)
    count, width = len(blocks[0]), ones + sum(block.shape[1] for block in blocks)
    by_row = max(blocks, key=lambda block: block.shape[1]).flags.c_contiguous and width > 4 * len(blocks)
    buffer = np.empty(
        (min(count, length or max(CHUNK // width, 8 * width)), width), order="C" if by_row else "F"
    )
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
