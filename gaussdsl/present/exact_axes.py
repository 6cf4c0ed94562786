"""The eigenvalues and unit eigenvectors of a symmetric matrix of fractions, as fractions and square roots."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.data import Spread
from gaussdsl.present.words import number, three_decimals

DIGITS = 8  # in the longest exact form that is easier to read than a decimal
SCALE = 10**15  # the largest common denominator for which floats can suggest integers
SQUARES = 1_000  # factors whose squares are taken out of a root


class Surd(NamedTuple):
    """a + b √d."""

    a: Fraction
    b: Fraction = Fraction(0)
    d: int = 1

    def __str__(self) -> str:
        if not self.b:
            return str(self.a)
        below = math.lcm(self.a.denominator, self.b.denominator)
        times = abs(self.b) * below
        above = f"{self.a * below} {'+' if self.b > 0 else '-'} {'' if times == 1 else times}√{self.d}"
        return above if below == 1 else f"({above})/{below}"


class ExactAxis(NamedTuple):
    value: Surd
    vector: list[str]


def exact_axes(matrix: Array, spread: Spread) -> list[list[str]] | None:
    """Each eigenvalue and then its vector, as text. None if some eigenvalue needs more than a square root.

    With the matrix scaled to integers, a rational eigenvalue is an integer, and so are the sum and the
    product of two that solve a quadratic. Floats only suggest these integers: each counts only if exact
    arithmetic finds the vectors that go with it.
    """
    scale = math.lcm(*(entry.denominator for entry in matrix.flat))
    if scale > SCALE:
        return None
    guesses = [Fraction(value) * scale for value in spread.eigenvalues]
    found: dict[int, ExactAxis] = {}
    for k, guess in enumerate(guesses):
        if k not in found:
            found |= enumerate(_rational_axes(matrix, Fraction(round(guess), scale), spread, k), k)
    for j, k in combinations(range(len(guesses)), 2):
        if j not in found and k not in found:
            total, product = round(guesses[j] + guesses[k]), round(guesses[j] * guesses[k])
            roots = _quadratic_axes(
                matrix, Fraction(total, scale), Fraction(product, scale**2), spread, (j, k)
            )
            found |= zip((j, k), roots, strict=False)
    distinct = {(axis.value, *axis.vector) for axis in found.values()}
    if len(distinct) != len(matrix) or sorted(found) != list(range(len(matrix))):
        return None
    vectors = [found[k].vector for k in range(len(matrix))]
    if not all(_is_short(entry) for vector in vectors for entry in vector):
        vectors = [list(map(three_decimals, vector)) for vector in spread.eigenvectors]
    return [
        [_eigenvalue_text(found[k].value, spread.eigenvalues[k]), *vectors[k]] for k in range(len(matrix))
    ]


def _rational_axes(matrix: Array, value: Fraction, spread: Spread, k: int) -> Iterator[ExactAxis]:
    """An orthogonal basis for this eigenvalue, if it is the kth."""
    if _is_in_place(float(value), spread, k):
        for vector in _null_space(matrix - value * np.eye(len(matrix), dtype=object)):
            signs = vector if max(vector, key=abs) > 0 else -vector
            yield ExactAxis(Surd(value), _unit_vector(list(map(Surd, vector**2 / (vector @ vector))), signs))


def _quadratic_axes(
    matrix: Array, total: Fraction, product: Fraction, spread: Spread, places: tuple[int, int]
) -> Iterator[ExactAxis]:
    """For the irrational roots m ± r of λ² - total λ + product, if each is an eigenvalue once.

    With Q the projection on their plane, each unit eigenvector v has v v' = (Q ± (A - m) Q / r) / 2.
    """
    identity, middle = np.eye(len(matrix), dtype=object), total / 2
    plane = _null_space(matrix @ matrix - total * matrix + product * identity)
    if len(plane) != 2 or middle**2 <= product:
        return
    b, d = _root(middle**2 - product)  # r = b √d
    if d == 1 or not _is_in_place(middle + b * math.sqrt(d), spread, places[0]):
        return
    projection = np.sum([np.outer(vector, vector) / (vector @ vector) for vector in plane], axis=0)
    diagonals = projection.diagonal(), ((matrix - middle * identity) @ projection).diagonal()
    for sign, k in zip((1, -1), places, strict=True):
        squares = [Surd(q / 2, sign * s / (2 * b * d), d) for q, s in zip(*diagonals, strict=True)]
        yield ExactAxis(Surd(middle, sign * b, d), _unit_vector(squares, spread.eigenvectors[k]))


def _is_in_place(value: float, spread: Spread, k: int) -> bool:
    """Whether an eigenvalue is the kth, and not a neighbour whose integers were hit by chance."""
    return math.isclose(value, spread.eigenvalues[k], abs_tol=1e-12 * spread.eigenvalues[0])


def _null_space(matrix: Array) -> list[Array]:
    """An orthogonal basis: what Gram-Schmidt leaves of the identity's rows, after the matrix's own."""
    basis: list[Array] = []
    found = []
    for k, vector in enumerate([*matrix, *np.eye(len(matrix), dtype=object) * Fraction(1)]):
        for other in basis:
            vector = vector - other * (vector @ other / (other @ other))
        if vector.any():
            basis.append(vector)
            found += [vector] if k >= len(matrix) else []
    return found


def _root(square: Fraction) -> tuple[Fraction, int]:
    """The b and d of its square root b √d."""
    b, d = Fraction(1, square.denominator), square.numerator * square.denominator
    for factor in (math.isqrt(d), *range(2, SQUARES)):
        while factor > 1 and d % factor**2 == 0:
            b, d = b * factor, d // factor**2
    return b, d


def _unit_vector(squares: Sequence[Surd], signs: Array) -> list[str]:
    """From the squares of its entries. Rational ones are set over one root, as in 2/√5 and 1/√5."""
    below, entries = math.lcm(*(square.a.denominator for square in squares if not square.b)), []
    for square, sign in zip(squares, signs, strict=True):
        if square.b:
            size = f"√({square})"
        elif square.a in (0, 1):
            size = str(square.a)
        else:
            size = f"{_root_text(int(square.a * below))}/{_root_text(below)}"
        entries.append(f"-{size}" if sign < 0 and size != "0" else size)
    return entries


def _root_text(square: int) -> str:
    root = math.isqrt(square)
    return str(root) if root**2 == square else f"√{square}"


def _eigenvalue_text(value: Surd, decimal: float) -> str:
    """A short decimal that is exact stands alone. Any other exact form has the decimal beside it."""
    written = f"{float(value.a):.{DIGITS}g}"
    if not value.b and Fraction(written) == value.a:
        return written
    return f"{value} ≈ {number(decimal)}" if _is_short(str(value)) else number(decimal)


def _is_short(text: str) -> bool:
    return sum(map(str.isdigit, text)) <= DIGITS
