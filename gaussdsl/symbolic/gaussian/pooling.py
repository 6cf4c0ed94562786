"""Pooling: the rows of a plate, as one row for each element of an unknown, and what they leave over.

This is one step of weighted Gram-Schmidt, with the sum over the plate as the inner product.
"""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.document import say
from gaussdsl.symbolic.linear import Grouping, Linear, SymbolicRow, Unknown
from gaussdsl.symbolic.names import Kind, Names
from gaussdsl.symbolic.terms import ZERO, Plate, Term


def subject(term: Term, names: Names) -> str:
    """The name that a term is mainly about: `x`, for x[i] - xbar."""
    varying = sorted((tm.base(at).name for at in _outer_elements(term)), key=lambda n: names.rank.get(n, 0))
    own = [name for name in varying if name not in names.definitions]
    return names.subjects.get(name := (own or varying or ["x"])[-1], name)


def _is_lag(term: Term) -> bool:
    return any(place.is_Add and place.as_coeff_Add()[0] < 0 for place in tm.subscripts(term))


def _outer_elements(term: Term) -> list[Term]:
    if isinstance(term, tm.At):
        return [term]
    return [] if isinstance(term, tm.Delta) else [at for part in term.args for at in _outer_elements(part)]


def named_total(value: Term, stem: str, words: Term, plate: Plate, names: Names, **how: Term) -> Term:
    """The value, with a name for its sum, and constant factors left outside."""
    factors = sp.Mul.make_args(value)
    named = (names.define(stem, f, words, plate, **how) if isinstance(f, tm.Total) else f for f in factors)
    return sp.Mul(*named)


def count(grouping: Grouping, weight: Term, plate: Plate, names: Names, tag: str) -> Term:
    """The total weight of each group, which without weights is its size."""
    value = grouping.total(weight)
    if weight == 1 or tm.base(weight) in names.masks:
        words = "the number of observations" + " in the group" * bool(plate)
        return named_total(
            value, "n", words, plate, names, tags=["", tag] if plate else ["obs", tag], kind=Kind.COUNT
        )
    return named_total(value, "W", "the total weight", plate, names, tags=["", tag], kind=Kind.WEIGHT)


def pool(
    row: SymbolicRow, element: Term, grouping: Grouping, unknown: Unknown, names: Names
) -> tuple[SymbolicRow, SymbolicRow] | None:
    """The pooled and the residual row, unless matrices stand in the way."""
    over, plate = grouping.over, unknown.plate
    inner = row.put(grouping.within)
    a, target = inner.about(tm.put(element, grouping.within))
    left, weight, right = tm.separate(inner.weight, over)
    if not weight.is_commutative:
        return None
    if not tm.varies(a, over):
        size = count(grouping, weight, plate, names, unknown.name)
        estimate = target.map(lambda part: _average(part, weight, size, grouping, plate, names))
    elif unknown.size == 1 and row.size == 1:
        outside, x, _ = tm.separate(a, over)
        product = _products(x, weight, grouping, plate, names)
        size, a = product(x), outside
        own = outside * unknown.symbol
        estimate = target.map(
            lambda part: _slope(
                part, x, product, over, unknown, names, own if part is target.constant else None
            )
        )
    else:
        return None
    pooled = SymbolicRow(
        estimate - Linear(ZERO, {unknown.symbol: a}),
        plate,
        None,
        size * left * right,
        row.size,
        None,
        inner.scale,
    )
    coefficient, whole = row.about(element)
    moving = tm.separate(tm.put(coefficient, grouping.within), over)[1]
    residual = whole - estimate.times(moving).put(grouping.lookups)
    return pooled, replace(row, error=residual, owner=None)


def _average(term: Term, weight: Term, size: Term, grouping: Grouping, plate: Plate, names: Names) -> Term:
    """The weighted mean over each group, term by term."""
    averages = []
    for part in sp.Add.make_args(term):
        left, middle, right = tm.separate(part, grouping.over)
        if middle != 1:
            about, plain = subject(middle, names), isinstance(middle, tm.At)
            kind = "mean" if weight == 1 or tm.base(weight) in names.masks else "weighted mean"
            words = say(f"the {kind} of {{}}" + " in the group" * bool(plate), middle)
            value = grouping.total(weight * middle) / size
            tags = ["lag"] if _is_lag(middle) else ["", "w"]
            middle = names.define(about if plain else "u", value, words, plate, mark="bar", tags=tags)
            names.average(middle, about, value)
        averages.append(left * middle * right)
    return sp.Add(*averages)


def _products(
    x: Term, weight: Term, grouping: Grouping, plate: Plate, names: Names
) -> Callable[[Term], Term]:
    def product(y: Term) -> Term:
        lagged = any(map(_is_lag, _outer_elements(x))) and subject(x, names) != "x"
        first = "x" if lagged and "x" not in names.own else subject(x, names)  # y[t-1] is the regressor
        about = first, first if x == y else subject(y, names)
        words = "a sum of squares" if x == y else "a sum of products"
        kind = Kind.WEIGHT if x == y else Kind.VALUE
        return named_total(
            grouping.total(weight * x * y), names.product(*about), words, plate, names, kind=kind
        )

    return product


def _slope(
    term: Term,
    x: Term,
    product: Callable[[Term], Term],
    over: Plate,
    unknown: Unknown,
    names: Names,
    own: Term,
) -> Term:
    """The least-squares coefficient of x in the term. In the data, it estimates `own`, the slope."""
    if term == 0:
        return ZERO
    outside, y, right = tm.separate(term, over)
    sign = tm.leading_sign(y, over)
    value = product(sign * y) / product(x)
    if own is not None:
        slope = names.define(
            unknown.name,
            value,
            say("the least-squares estimate of {}", own * sign / outside),
            unknown.plate,
            mark="tilde",
        )
    else:
        slope = names.define("G", value, "a least-squares slope", unknown.plate, tags=["", unknown.name])
    names.average(slope, unknown.name, value)
    return sign * outside * slope * right
