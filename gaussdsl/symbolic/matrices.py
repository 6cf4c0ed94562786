"""Terms as vectors and matrices: their shapes, their entries, and products that are scalars."""

import operator
from functools import reduce
from itertools import product

import sympy as sp

from gaussdsl.symbolic import terms as tm
from gaussdsl.symbolic.terms import ONE, ZERO, Shape, Term, Transposed, WrittenMatrix

LONGEST_MULTIPLIED = 200  # `length` from which a product of matrices reads better as it is


def diagonal(entries: list[Term]) -> Term:
    """The diagonal matrix, which is a scalar if the entries are all the same."""
    if len(set(entries)) == 1:
        return entries[0]
    places = range(len(entries))
    return tm.written_matrix([entries[k] if k == l else ZERO for l in places] for k in places)


def shape(term: Term) -> Shape:
    if term.is_commutative:
        return ONE, ONE
    match term:
        case tm.Array():
            return term.shape
        case WrittenMatrix():
            return sp.Integer(len(term.rows)), term.args[0]
        case tm.Ones() | tm.Zeros() | tm.Unit():
            return term.args[-1], ONE
        case tm.Identity():
            return term.args[0], term.args[0]
        case tm.IndexedMatrix():
            return term.args[3], term.args[6]
        case Transposed():
            return shape(term.args[0])[::-1]
        case tm.Diagonal():
            return shape(term.args[0])[0], shape(term.args[0])[0]
    arrays = [part for part in term.args if isinstance(part, sp.Expr) and not part.is_commutative]
    return (shape(arrays[0])[0], shape(arrays[-1])[1]) if term.is_Mul else shape(arrays[0])


def entry(array: Term, *places: Term) -> Term:
    """An element of a vector or matrix."""
    if isinstance(array, tm.Bracketed):
        return entry(array.args[0], *places)
    if array.is_Add:
        return sp.Add(*(entry(term, *places) for term in array.args))
    scalars, arrays = array.args_cnc()
    rest = sp.Mul(*arrays)
    if arrays and shape(array)[1] == 1:
        places = places[:1]
    if isinstance(tm.base(rest), tm.Array):
        found = tm.At(sp.Symbol(tm.base(rest).name), *tm.subscripts(rest), *places)
    elif isinstance(rest, tm.IndexedMatrix):
        found = tm.substitute(rest.args[0], dict(zip(rest.args[1::3], (*places, ONE), strict=False)))
    elif isinstance(rest, tm.Unit):
        found = tm.Delta(rest.args[0], places[0])
    elif not arrays:
        found = tm.Delta(*places) if places[1:] else ONE
    else:
        found = ONE if isinstance(rest, tm.Ones) else tm.Entry(rest, *places)
    return sp.Mul(*scalars) * found


def broadcast(term: Term, wanted: Shape) -> Term:
    """A scalar as the vector or the square matrix that it stands for."""
    if not term.is_commutative or wanted == (ONE, ONE):
        return term
    if wanted[1] == 1:
        return term * tm.Ones(wanted[0]) if term != 0 else tm.Zeros(wanted[0])
    if term == 0:
        return tm.Zeros(wanted[0]) * Transposed(tm.Zeros(wanted[1]))
    return term * tm.Identity(wanted[0])


def multiplied_out(term: Term) -> Term:
    """The term with its sums and products of small matrices of numbers worked out."""
    if not term.has(WrittenMatrix) or any(not symbol.is_commutative for symbol in term.free_symbols):
        return term
    found = _as_explicit(term)
    if isinstance(found, sp.MatrixBase) and tm.length(term) < LONGEST_MULTIPLIED:
        return tm.written_matrix(found.tolist())
    return term


def _as_explicit(term: Term) -> Term | None:
    """A scalar or a sympy matrix, if the term has only sums and products of written matrices."""
    if isinstance(term, WrittenMatrix):
        return sp.ImmutableMatrix(term.rows)
    if term.is_commutative:
        return term
    if not (term.is_Add or term.is_Mul):
        return None
    parts = [_as_explicit(part) for part in term.args]
    if None in parts or (term.is_Add and not all(isinstance(part, sp.MatrixBase) for part in parts)):
        return None
    return reduce(operator.add if term.is_Add else operator.mul, parts)


def scalarised(term: Term) -> Term:
    """A 1 by 1 matrix as a scalar. A sign is taken into a sum of arrays, as sympy does for scalars."""
    if term.is_commutative:
        return term
    number, rest = term.as_coeff_Mul()
    if rest.is_Add:
        return sp.Add(*(scalarised(number * part) for part in rest.args))
    if shape(term) != (ONE, ONE):
        return term
    scalars, arrays = term.args_cnc()
    if len(arrays) == 2 and isinstance(arrays[1], tm.Ones) and arrays[0] == Transposed(arrays[1]):
        value = arrays[1].args[0]
    elif (value := _picked_entries(arrays)) is None:
        value = tm.Trace(multiplied_out(sp.Mul(*arrays)))
    return sp.Mul(*scalars) * value


def _picked_entries(arrays: list[Term]) -> Term | None:
    """u' x = sum u[k] x[k], or u' M v = sum u[k] v[l] M[k, l], where u and v have two nonzeros at most."""
    if len(arrays) not in (2, 3) or not isinstance(array := tm.base(arrays[1].as_base_exp()[0]), tm.Array):
        return None
    row, middle, *column = arrays
    ends = [_components(end) for end in (Transposed(row), *column)]
    if not all(0 < len(end) <= 2 for end in ends):
        return None
    found = []
    for choice in product(*ends):
        coefficients, places = zip(*choice, strict=True)
        if array.symmetric:
            places = tuple(sorted(places, key=sp.default_sort_key))
        found.append(sp.Mul(*coefficients) * entry(middle, *places))
    return sp.Add(*found)


def _components(vector: Term) -> list[tuple[Term, Term]]:
    """Each nonzero (coefficient, position) of a written vector or a sum of unit vectors. Others have none."""
    if isinstance(vector, WrittenMatrix):
        return [(c, ONE + k) for k, c in enumerate(vector.args[1:]) if c != 0]
    parts = [part.as_coeff_Mul() for part in sp.Add.make_args(vector)]
    if not all(isinstance(unit, tm.Unit) for _, unit in parts):
        return []
    return [(coefficient, unit.args[0]) for coefficient, unit in parts]


def log_det(matrix: Term, side: Term) -> Term:
    """log |matrix|, with the scalar factor and an inverse taken outside."""
    scalars, arrays = scalarised(matrix).args_cnc()
    array, power = sp.Mul(*arrays).as_base_exp()
    return side * tm.log(sp.Mul(*scalars)) + (power * tm.LogDet(array) if arrays else 0)
