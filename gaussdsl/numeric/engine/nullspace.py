"""Showing that a big system is improper, without the decimals that would settle it in a small one.

Whether A z = 0 has a solution does not depend on the variances, so all rows are given the same weight.
"""

from dataclasses import dataclass, replace

import numpy as np

from gaussdsl.arrays import Ints
from gaussdsl.numeric.engine.cholesky import Cholesky
from gaussdsl.numeric.engine.pattern import Pattern
from gaussdsl.numeric.engine.rows import SparseRows

RIDGE = 1e-11  # makes the matrix definite. It steers the search, and has no part in the verdict.
NULL = 1e-12  # a row is met if it sums to this share of its terms
NEGLIGIBLE = 1e-10  # an entry of z that has shrunk to this share of its start is taken for 0
SWEEPS = 8


@dataclass(eq=False)
class RankDeficient(Exception):
    """The rows have a null vector on these columns."""

    columns: Ints


def free_columns(system: SparseRows, pattern: Pattern) -> Ints:
    """The support of a null vector z of one batch member, found by inverse iteration; or else no columns."""
    coef, factor = system.coef * (pattern.cols < pattern.size), _ridged(system, pattern)
    scale = np.sqrt(factor.precision)
    z = np.random.default_rng(0).uniform(1, 2, scale.shape) / scale
    for _ in range(SWEEPS):
        z -= factor.least_squares(pattern.fitted(coef, z))
    z[~(abs(z) * scale > NEGLIGIBLE)] = 0
    met = (abs(pattern.fitted(coef, z)) <= NULL * pattern.fitted(abs(coef), abs(z))).all()
    return np.flatnonzero(factor.unpermuted(z)[0] * met)


def aliased_columns(system: SparseRows, pattern: Pattern) -> Ints:
    """The columns that earlier ones seem to span: little but the ridge is left of their pivots."""
    factor = _ridged(system, pattern)
    return np.flatnonzero(factor.unpermuted(factor.d * factor.precision)[0] > RIDGE**-0.5)


def _ridged(system: SparseRows, pattern: Pattern) -> Cholesky:
    """The factor of A'A + ridge, with each row of A scaled to length 1."""
    squares = system.coef[0] ** 2 * (pattern.cols < pattern.size)
    lengths = np.bincount(np.arange(system.count).repeat(np.diff(pattern.start)), squares, system.count)
    var = np.where(lengths > 0, lengths, 1)[None]
    return Cholesky(replace(system, rhs=np.zeros_like(var), var=var), pattern, RIDGE)
