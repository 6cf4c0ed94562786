"""Indices: substituting them, and summing over them."""

from collections.abc import Iterable, Mapping

import sympy as sp

from gaussdsl import limits
from gaussdsl.errors import Span
from gaussdsl.symbolic.terms.nodes import Plate, Term, Total, indices
from gaussdsl.symbolic.terms.tidying import length


def digits(term: Term) -> int:
    """Of the longest number in a term."""
    return (
        max((max(abs(number.p), number.q).bit_length() for number in term.atoms(sp.Rational)), default=0)
        * 3
        // 10
    )


def power(base: Term, exponent: Term, span: Span | None = None) -> Term:
    """sympy works out a power of a number at once, however long that takes."""
    number = base if base.is_number else base.as_coeff_Mul()[0]
    if exponent.is_number and number not in (0, 1, -1):
        limits.require(
            int(abs(exponent).evalf()) * max(1, digits(number)), 10 * limits.DIGITS, "digits in a power", span
        )
    return base**exponent


def put(term: Term, values: Mapping[Term, Term]) -> Term:
    """Substitute, leaving alone what a sum binds, and renaming it if it would capture a new index."""
    if term in values:
        return values[term]
    if not term.args or not values:
        return term
    if isinstance(term, Total):
        body, index, low, high = term.args
        inner = {old: new for old, new in values.items() if index not in old.free_symbols}
        taken = {symbol for new in inner.values() for symbol in new.free_symbols}
        bound = unused(index, taken | body.free_symbols) if index in taken else index
        return term.func(put(body, inner | {index: bound}), bound, put(low, values), put(high, values))
    parts = tuple(put(part, values) for part in term.args)
    return term if parts == term.args else power(*parts) if term.is_Pow else term.func(*parts)


def unused(index: Term, taken: Iterable[Term]) -> Term:
    """The index, primed until it is none of the `taken` ones."""
    names, name = {symbol.name for symbol in taken}, index.name
    while name in names:
        name += "′"
    return sp.Symbol(name)


def varies(term: Term, plate: Plate) -> bool:
    return bool(plate) and not term.free_symbols.isdisjoint(indices(plate))


def separate(term: Term, plate: Plate) -> tuple[Term, Term, Term]:
    """A product as (left, middle, right), of which only the middle varies over the plate."""
    scalars, arrays = term.args_cnc()
    moving = [k for k, array in enumerate(arrays) if varies(array, plate)]
    first, last = (moving[0], moving[-1] + 1) if moving else (0, 0)
    inside = [factor for factor in scalars if varies(factor, plate)]
    outside = [factor for factor in scalars if factor not in inside]
    return sp.Mul(*outside, *arrays[:first]), sp.Mul(*inside, *arrays[first:last]), sp.Mul(*arrays[last:])


def leading_sign(term: Term, plate: Plate) -> int:
    """The sign of a sum's plainest varying term, by which x[i] - xbar is put the right way round."""
    parts = sorted(
        sp.Add.make_args(term),
        key=lambda part: (not varies(part, plate), length(part.as_coeff_Mul()[1]), len(part.free_symbols)),
    )
    return -1 if parts[0].as_coeff_Mul()[0].is_negative else 1


def total(body: Term, plate: Plate) -> Term:
    """The sum over a plate, with constant terms and factors taken outside."""
    for each in reversed(plate):
        over = (each,)
        if each.size == 1:
            body = put(body, {each.symbol: each.low})
            continue
        terms = sp.Add.make_args(body)
        moving = sp.Add(*(term for term in terms if varies(term, over)))
        left, middle, right = separate(moving, over)
        body = each.size * sp.Add(*(term for term in terms if not varies(term, over)))
        body += left * Total(middle, *each) * right if moving != 0 else 0
    return body
