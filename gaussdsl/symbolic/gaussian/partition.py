"""A partitioned Gaussian, `[y1, y2] ~ N(mean, cov)`, as each part given those before it.

covariance form:  y1 | y2 ~ N(m1 + S12 S22^-1 (y2 - m2), S11 - S12 S22^-1 S21)
precision form:   y1 | y2 ~ N(m1 - L11^-1 L12 (y2 - m2), L11^-1)
"""

from collections.abc import Iterator

import sympy as sp

from gaussdsl.program import Draw, Expr
from gaussdsl.program import expressions as ex
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.names import Kind
from gaussdsl.symbolic.reading.translation import Translator
from gaussdsl.symbolic.terms import ZERO, NoFormula, Term, Transposed, grouped

Grid = list[list[Term]]
Part = tuple[Term, Term, Term, dict[str, Term]]  # the target, its mean and variance, and their named forms


def partition(draw: Draw, known: frozenset[str], model: Translator, first: str = "") -> Iterator[Part]:
    """The known parts come first, and then the one named `first`."""
    targets, names = [model.term(target) for target in draw.targets], [t.name for t in draw.targets]
    order = sorted(range(len(targets)), key=lambda k: (names[k] not in known, names[k] != first, -k))
    mean, var = draw.params["mean"], draw.params["var"]
    if isinstance(mean, ex.Vector):
        means = [model.broadcast(item, target) for item, target in zip(mean.items, draw.targets, strict=True)]
    elif all(target.is_commutative for target in targets):
        means = [tm.entry(model.term(mean), sp.Integer(k + 1)) for k in range(len(targets))]
    else:
        raise NoFormula("the mean of a vector in blocks must be written in blocks")
    inverse = isinstance(var, ex.Call) and var.function == "inv"
    grid = _grid(var.argument if isinstance(var, ex.Call) and inverse else var, targets, model)
    splitter = _Splitter(draw, targets, means, model)
    parts = list(splitter.by_precision(grid, order) if inverse else splitter.by_covariance(grid, order))
    if len(targets) == 2:
        target, mean, var, _ = parts[1]
        parts[1] = target, mean, var, splitter.both_forms(grid, inverse, order[0], order[1], (mean, var))
    return iter(parts)


def _grid(node: Expr, targets: list[Term], model: Translator) -> Grid:
    span = range(len(targets))
    if all(target.is_commutative for target in targets):
        matrix = model.term(node)
        return [[tm.entry(matrix, *map(sp.Integer, sorted((k + 1, l + 1)))) for l in span] for k in span]
    match node:
        case ex.Vector(items=rows) if all(isinstance(row, ex.Vector) for row in rows):
            return [[model.term(entry) for entry in row.children()] for row in rows]
        case ex.Binary(op="*", left=factor, right=inner) if not factor.rank:
            return [[model.term(factor) * entry for entry in row] for row in _grid(inner, targets, model)]
    raise NoFormula("the covariance of a vector in blocks must be written in blocks")


def _cancelled(term: Term) -> Term:
    small = term.is_commutative and len(term.free_symbols) <= 2 and tm.length(term) <= 24
    plain = small and all(p.exp in (-2, -1, 2) for p in term.atoms(sp.Pow)) and not term.has(tm.TermNode)
    if not plain:
        return term
    number, rest = sp.factor(term).as_coeff_Mul()
    factors = list(sp.Mul.make_args(rest))
    for k, factor in enumerate(factors):  # 1 - r, and not -(r - 1)
        if number < 0 and factor.is_Add and factor.as_coeff_Add()[0] < 0:
            number, factors[k] = -number, -factor
    return min(term, sp.Mul(number, *factors), key=tm.length)


class _Splitter:
    def __init__(self, draw: Draw, targets: list[Term], means: list[Term], model: Translator) -> None:
        self.targets, self.means, self.names, self.plate = targets, means, model.names, model.plate(draw)

    def _block(self, stem: str, value: Term, k: int, l: int, words: str) -> Term:
        tag = f"{k + 1}{l + 1}"
        return self.names.define(
            stem, value, words, self.plate, tags=[tag], kind=Kind.WEIGHT, symmetric=k == l
        )

    def _swept(self, grid: Grid, pivot: int, rest: list[int]) -> Grid:
        """The Schur complement of one block."""
        swept = [list(row) for row in grid]
        for k in rest if grid[pivot][pivot] != 0 else ():
            for l in rest:
                value = grid[k][l] - grid[k][pivot] * grid[pivot][pivot] ** -1 * grid[pivot][l]
                value = _cancelled(sp.factor_terms(value)) if value.is_commutative else value
                long = rest[1:] and tm.length(value) > 5
                swept[k][l] = self._block("T", value, k, l, "a Schur complement") if long else value
        return swept

    def by_covariance(self, grid: Grid, order: list[int]) -> Iterator[Part]:
        slopes: dict[int, dict[int, Term]] = {k: {} for k in order}
        for position, pivot in enumerate(order):
            pull = (slope * grouped(self.targets[l] - self.means[l]) for l, slope in slopes[pivot].items())
            yield self.targets[pivot], sum(pull, self.means[pivot]), grid[pivot][pivot], {}
            rest = order[position + 1 :]
            for k in rest if grid[pivot][pivot] != 0 else ():
                gain = grid[k][pivot] * grid[pivot][pivot] ** -1
                found = {l: slope - gain * slopes[pivot][l] for l, slope in slopes[k].items()} | {pivot: gain}
                found = {l: _cancelled(slope) for l, slope in found.items()}
                slopes[k] = {
                    l: self._block("G", s, k, l, "a slope") if s.is_Add else s for l, s in found.items()
                }
            grid = self._swept(grid, pivot, rest)

    def by_precision(self, grid: Grid, order: list[int]) -> list[Part]:
        parts: list[Part] = []
        for position, pivot in reversed(list(enumerate(order))):
            rest, var = order[:position], grid[pivot][pivot] ** -1
            pull = sum((var * grid[pivot][k] * grouped(self.targets[k] - self.means[k]) for k in rest), ZERO)
            parts.insert(0, (self.targets[pivot], self.means[pivot] - pull, var, {}))
            grid = self._swept(grid, pivot, rest)
        return parts

    def both_forms(self, grid: Grid, inverse: bool, given: int, k: int, own: Term) -> dict[str, Term]:
        """The form that was written, and the other one in the blocks of the inverse matrix."""
        written, other = ("precision", "covariance") if inverse else ("covariance", "precision")
        if own[1] == 0 or grid[given][given] == 0 or grid[k][given] == 0:
            return {written: own}
        stem, words = "Sigma" if inverse else "Lambda", f"a block of the {other} matrix"
        first, second = (given, k) if inverse else (k, given)
        corner = self._block(
            stem, self._swept(grid, second, [first])[first][first] ** -1, first, first, words
        )
        cross = -corner * grid[first][second] * grid[second][second] ** -1
        cross = self._block(stem, Transposed(cross) if inverse else cross, k, given, words)
        deviation = grouped(self.targets[given] - self.means[given])
        if not inverse:
            return {written: own, other: (self.means[k] - corner**-1 * cross * deviation, corner**-1)}
        whole = self._block(stem, self._swept(grid, given, [k])[k][k] ** -1, k, k, words)
        slope = cross * corner**-1
        return {written: own, other: (self.means[k] + slope * deviation, whole - slope * Transposed(cross))}
