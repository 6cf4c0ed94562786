"""Vectors and matrices: their shapes, their entries, and scalars in their place."""

import operator
from functools import reduce
from itertools import product

import sympy as sp

from gaussdsl.symbolic.terms.nodes import (
    ONE,
    ZERO,
    Array,
    At,
    Bracketed,
    Delta,
    Diagonal,
    Entry,
    Identity,
    IndexedMatrix,
    LogDet,
    Ones,
    Shape,
    Term,
    Trace,
    Transposed,
    Unit,
    WrittenMatrix,
    Zeros,
    base,
    block,
    subscripts,
)
from gaussdsl.symbolic.terms.sums import put
from gaussdsl.symbolic.terms.tidying import length


def diagonal(entries: list[Term]) -> Term:
    if len(set(entries)) == 1:
        return entries[0]
    return block([entry if k == l else ZERO for l in range(len(entries))] for k, entry in enumerate(entries))


def shape(term: Term) -> Shape:
    if term.is_commutative:
        return ONE, ONE
    match term:
        case Array():
            return term.shape
        case WrittenMatrix():
            return sp.Integer(len(term.rows)), term.args[0]
        case Ones() | Zeros() | Unit():
            return term.args[-1], ONE
        case Identity():
            return term.args[0], term.args[0]
        case IndexedMatrix():
            return term.args[3], term.args[6]
        case Transposed():
            return shape(term.args[0])[::-1]
        case Diagonal():
            return shape(term.args[0])[0], shape(term.args[0])[0]
    arrays = [part for part in term.args if isinstance(part, sp.Expr) and not part.is_commutative]
    return (shape(arrays[0])[0], shape(arrays[-1])[1]) if term.is_Mul else shape(arrays[0])


def entry(array: Term, *places: Term) -> Term:
    """An element of a vector or matrix."""
    if isinstance(array, Bracketed):
        return entry(array.args[0], *places)
    if array.is_Add:
        return sp.Add(*(entry(term, *places) for term in array.args))
    scalars, arrays = array.args_cnc()
    rest, places = sp.Mul(*arrays), places[:1] if shape(array)[1] == 1 and arrays else places
    if isinstance(base(rest), Array):
        found = At(sp.Symbol(base(rest).name), *subscripts(rest), *places)
    elif isinstance(rest, IndexedMatrix):
        found = put(rest.args[0], dict(zip(rest.args[1::3], (*places, ONE), strict=False)))
    elif isinstance(rest, Unit):
        found = Delta(rest.args[0], places[0])
    elif not arrays:
        found = Delta(*places) if places[1:] else ONE
    else:
        found = ONE if isinstance(rest, Ones) else Entry(rest, *places)
    return sp.Mul(*scalars) * found


def filled(term: Term, wanted: Shape) -> Term:
    """A scalar as the vector or the square matrix that it stands for."""
    if not term.is_commutative or wanted == (ONE, ONE):
        return term
    if wanted[1] == 1:
        return term * Ones(wanted[0]) if term != 0 else Zeros(wanted[0])
    return term * Identity(wanted[0]) if term != 0 else Zeros(wanted[0]) * Transposed(Zeros(wanted[1]))


def multiplied(term: Term) -> Term:
    """The term with its sums and products of small matrices of numbers worked out."""
    if not term.has(WrittenMatrix) or any(not symbol.is_commutative for symbol in term.free_symbols):
        return term
    found = _written_out(term)
    return block(found.tolist()) if isinstance(found, sp.MatrixBase) and length(term) < 200 else term


def _written_out(term: Term) -> Term:
    if isinstance(term, WrittenMatrix):
        return sp.ImmutableMatrix(term.rows)
    parts = (
        [] if term.is_commutative or not (term.is_Add or term.is_Mul) else list(map(_written_out, term.args))
    )
    if not parts or None in parts:
        return term if term.is_commutative else None
    if term.is_Add and not all(isinstance(part, sp.MatrixBase) for part in parts):
        return None
    return reduce(operator.add if term.is_Add else operator.mul, parts)


def narrowed(term: Term) -> Term:
    """A 1 by 1 matrix as a scalar. A sign is taken into a sum of arrays, as sympy does for scalars."""
    if term.is_commutative:
        return term
    number, rest = term.as_coeff_Mul()
    if rest.is_Add:
        return sp.Add(*(narrowed(number * part) for part in rest.args))
    if shape(term) != (ONE, ONE):
        return term
    scalars, arrays = term.args_cnc()
    ends = [Transposed(arrays[0]), *arrays[2:]]
    if 1 < len(arrays) <= 3 and isinstance(base(arrays[1]), Array) and all(map(_are_units, ends)):
        choices = product(*([part.as_coeff_Mul() for part in sp.Add.make_args(end)] for end in ends))
        ordered = (lambda k: sorted(k, key=str)) if base(arrays[1]).symmetric else tuple
        return sp.Mul(*scalars) * sp.Add(
            *(
                sp.Mul(*(c for c, _ in p)) * entry(arrays[1], *ordered([e.args[0] for _, e in p]))
                for p in choices
            )
        )
    if len(arrays) == 2 and isinstance(arrays[1], Ones) and arrays[0] == Transposed(arrays[1]):
        return sp.Mul(*scalars) * arrays[1].args[0]
    if (
        arrays[1:]
        and isinstance(arrays[0], WrittenMatrix)
        and isinstance(base(arrays[1]), Array)
        and all(isinstance(a, WrittenMatrix) for a in arrays[2:])
    ):
        sides = [[(sp.Integer(k), c) for k, c in enumerate(a.args[1:], 1) if c != 0] for a in arrays[::2]]
        if len(arrays) <= 3 and max(map(len, sides)) <= 2:
            picks = (zip(*pick, strict=True) for pick in product(*sides))
            ordered = sorted if base(arrays[1]).symmetric else tuple
            return sp.Mul(*scalars) * sp.Add(*(sp.Mul(*c) * entry(arrays[1], *ordered(k)) for k, c in picks))
    return sp.Mul(*scalars) * Trace(multiplied(sp.Mul(*arrays)))


def _are_units(vector: Term) -> bool:
    """Whether it picks out one component, or combines two."""
    parts = sp.Add.make_args(vector)
    return len(parts) <= 2 and all(isinstance(part.as_coeff_Mul()[1], Unit) for part in parts)


def log_det(matrix: Term, side: Term) -> Term:
    """log |matrix|, with the scalar factor and an inverse taken outside."""
    scalars, arrays = narrowed(matrix).args_cnc()
    array, power = sp.Mul(*arrays).as_base_exp()
    return side * log(sp.Mul(*scalars)) + (power * LogDet(array) if arrays else 0)


def log(term: Term) -> Term:
    """log(1/x) is written -log x."""
    return -sp.log(term.base) if term.is_Pow and term.exp == -1 else sp.log(term)
