"""Pooling: a plate of rows reduced to its sufficient statistics for each element of an unknown.

    sum_i w_i (y_i - x_i u)^2 = S_xx (estimate - u)^2 + sum_i w_i (y_i - x_i estimate)^2

The estimate is S_xy / S_xx, which is the weighted mean of y where x is constant. The first term is the pooled
row, and the second the residual row. This is one step of weighted Gram-Schmidt.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import sympy as sp

from gaussdsl.symbolic import matrices as mx
from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.cancelling import common_factor, inverse
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.linear import Grouping, Linear, SymbolicRow, Unknown
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import ONE, ZERO, Plate, Term, Transposed, bracketed


class GroupedRow(NamedTuple):
    """A row that reads an unknown at `element`, renamed to its indices, in one group for each element."""

    row: SymbolicRow
    element: Term
    grouping: Grouping

    @classmethod
    def of(cls, row: SymbolicRow, element: Term, plate: Plate) -> "GroupedRow":
        grouping = Grouping(row.plate, element, plate)
        return cls(row.substitute(grouping.renaming), tm.substitute(element, grouping.renaming), grouping)


def normal_equation(a: Term, weight: Term, target: Term, grouping: Grouping) -> tuple[Term, Term]:
    """What the rows `a u = target + noise` add to each side of (a' W a) u = a' W target."""
    left, right = (mx.scalarised(Transposed(a) * weight * side) for side in (a, bracketed(target)))
    return grouping.total(left), grouping.total(right)


def named_total(value: Term, stem: str, words: Term, plate: Plate, names: Names, **how: Term) -> Term:
    """The value, with a name for its sum, and constant factors left outside."""
    factors = sp.Mul.make_args(value)
    named = (names.define(stem, f, words, plate, **how) if isinstance(f, tm.Total) else f for f in factors)
    return sp.Mul(*named)


def count(grouping: Grouping, weight: Term, plate: Plate, names: Names, tag: str) -> Term:
    """The total weight of each group, which without weights is its size."""
    value = grouping.total(weight)
    if not _is_unweighted(weight, names):
        return named_total(value, "W", "the total weight", plate, names, tags=["", tag], kind=Kind.WEIGHT)
    words, tags = _per_group("the number of observations", plate), ["" if plate else "obs", tag]
    return named_total(value, "n", words, plate, names, tags=tags, kind=Kind.COUNT)


def pool(grouped: GroupedRow, unknown: Unknown, names: Names) -> tuple[SymbolicRow, SymbolicRow] | None:
    """The pooled row and the residual row, unless matrices stand in the way."""
    row, element, grouping = grouped
    in_group = row.substitute(grouping.within)
    a, target = in_group.about(tm.substitute(element, grouping.within))
    left, weight, right = tm.separate(in_group.weight, grouping.over)
    if not weight.is_commutative:
        return None
    statistics = _GroupStatistics(grouping, weight, unknown, names, row.source)
    if not tm.varies(a, grouping.over):
        size = count(grouping, weight, unknown.plate, names, unknown.name)
        estimate = target.map(lambda part: statistics.mean(part, size))
    elif unknown.size == 1 and row.size == 1:
        a, x, _ = tm.separate(a, grouping.over)
        size = statistics.product(x, x)
        estimate = target.map(lambda y: statistics.slope(x, y, a if y is target.constant else None))
    else:
        return None
    error, precision = estimate - Linear(ZERO, {unknown.symbol: a}), size * left * right
    pooled = SymbolicRow(error, unknown.plate, weight=precision, size=row.size, scale=in_group.scale)
    coefficient, whole = row.about(element)
    _, regressor, _ = tm.separate(tm.substitute(coefficient, grouping.within), grouping.over)
    residual = whole - estimate.times(regressor).substitute(grouping.lookups)
    return pooled, replace(row, error=residual, owner=None)


def is_g_prior(prior: SymbolicRow, row: SymbolicRow, unknown: Unknown) -> bool:
    """Whether a vector's prior precision is a multiple of the data's, X' W X."""
    X = row.error.coefficients[unknown.symbol]
    if X.is_commutative or prior.var.is_commutative or row.exact:
        return False
    return not common_factor(prior.precision, Transposed(X) * row.precision * X).is_commutative


def least_squares(row: SymbolicRow, unknown: Unknown, names: Names) -> tuple[SymbolicRow, SymbolicRow]:
    """The pooled row and the residual row of `X u = y + noise`, whose estimate is (X' W X)^-1 X' W y."""
    X, target = row.about(unknown.symbol)
    weighted = Transposed(X) * row.weight
    define = partial(names.define, plate=unknown.plate)

    def fitted(y: Term) -> Term:
        value = inverse(weighted * X) * weighted * bracketed(y)
        if y is not target.constant:
            return define("G", value, "a least-squares slope", tags=["", unknown.name])
        words = say("the least-squares estimate of {}", unknown.symbol)
        return define(unknown.name, value, words, mark="tilde")

    estimate = target.map(fitted)
    error = estimate - Linear(ZERO, {unknown.symbol: ONE})
    pooled = SymbolicRow(error, unknown.plate, weight=weighted * X, size=unknown.size, scale=row.scale)
    return pooled, replace(row, error=target - estimate.times(X), owner=None)


class _GroupStatistics:
    """Weighted means, sums of products and least-squares slopes within each group, each with a name."""

    def __init__(
        self, grouping: Grouping, weight: Term, unknown: Unknown, names: Names, response: str | None
    ) -> None:
        self.grouping, self.weight, self.names = grouping, weight, names
        self.unknown, self.plate, self.response = unknown, unknown.plate, response

    def mean(self, term: Term, size: Term) -> Term:
        """Each summand has a mean of its own, with its constant factors left outside."""
        parts = (tm.separate(part, self.grouping.over) for part in sp.Add.make_args(term))
        return sp.Add(*(left * self._named_mean(y, size) * right for left, y, right in parts))

    def _named_mean(self, y: Term, size: Term) -> Term:
        if y == 1:
            return y
        subject, value = self._subject(y), self.grouping.total(self.weight * y) / size
        words = "the mean of {}" if _is_unweighted(self.weight, self.names) else "the weighted mean of {}"
        stem, tags = subject if isinstance(y, tm.At) else "u", ["lag"] if _lag(y) else ["", "w"]
        caption = say(_per_group(words, self.plate), y)
        return self.names.average(subject, value, caption, self.plate, stem=stem, mark="bar", tags=tags)

    def product(self, x: Term, y: Term) -> Term:
        """S_xy, the weighted sum of x y. In an autoregression its subscripts are the lags: S_10."""
        first, second = self._subject(x), self._subject(y)
        words = "a sum of squares" if x == y else "a sum of products"
        if first == second == self.response and (lag := _lag(x)):
            first, second = str(lag), str(_lag(y))
            words = f"the sum of products at lags {first} and {second}"
            if x == y:
                words = f"the sum of squares at lag {first}"
        value, stem = self.grouping.total(self.weight * x * y), self.names.product(first, second)
        kind = Kind.WEIGHT if x == y else Kind.VALUE
        return named_total(value, stem, words, self.plate, self.names, kind=kind)

    def slope(self, x: Term, term: Term, multiple: Term | None) -> Term:
        """S_xy / S_xx for y = `term`. If that is the data, it estimates this `multiple` of the unknown."""
        if term == 0:
            return ZERO
        name, (left, y, right) = self.unknown.name, tm.separate(term, self.grouping.over)
        sign = tm.leading_sign(y, self.grouping.over)
        value = self.product(x, sign * y) / self.product(x, x)
        if multiple is None:
            words, how = say("a least-squares slope"), {"stem": "G", "tags": ["", name]}
        else:
            words = say("the least-squares estimate of {}", multiple * self.unknown.symbol * sign / left)
            how = {"mark": "tilde"}
        return sign * left * self.names.average(name, value, words, self.plate, **how) * right

    def _subject(self, term: Term) -> str:
        """The name that a term is mainly about: `x`, for x[i] - xbar."""
        names = self.names
        varying = sorted((tm.base(e).name for e in _outer_elements(term)), key=lambda n: names.rank.get(n, 0))
        own = [name for name in varying if name not in names.definitions]
        last = (own or varying or ["x"])[-1]
        return names.subjects.get(last, last)


def _is_unweighted(weight: Term, names: Names) -> bool:
    """Whether it is 1, or only marks the values that are not missing."""
    return weight == 1 or tm.base(weight) in names.masks


def _per_group(words: str, plate: Plate) -> str:
    return f"{words} in the group" if plate else words


def _lag(term: Term) -> int:
    """The furthest that the term reads back: 1 for y[t-1] - ybar."""
    offsets = (
        place.as_coeff_Add()[0]
        for each in _outer_elements(term)
        for place in tm.subscripts(each)
        if place.is_Add
    )
    return max([0, *(-int(offset) for offset in offsets)])


def _outer_elements(term: Term) -> list[Term]:
    """The subscripted names in a term, but for those within a subscript or an indicator."""
    if isinstance(term, tm.At):
        return [term]
    return [] if isinstance(term, tm.Delta) else [at for part in term.args for at in _outer_elements(part)]
