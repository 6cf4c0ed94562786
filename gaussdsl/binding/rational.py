"""The posterior covariance of a small linear Gaussian model, in exact fractions.

A float cannot show that it stands for 1/3, so the model's expressions are worked out afresh.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from gaussdsl.arrays import Array
from gaussdsl.binding.bound import Bound
from gaussdsl.binding.evaluation.scope import Place, Scope, places_of, scope_of
from gaussdsl.binding.layout.axes import Piece
from gaussdsl.data.moments import written_fractions
from gaussdsl.program import Define, Draw, Expr, Index, Ref
from gaussdsl.program import expressions as ex

RANDOM_ELEMENTS, ELEMENTS = 40, 200  # of the largest model that is worked out
LARGEST = 10**30  # numerator or denominator of a product

Element = tuple[str, int]  # a name, and a flat offset in its array


class _Inexact(Exception):
    """Something is irrational, singular, too long or not linear."""


@dataclass(frozen=True)
class _Linear:
    """Σ coefficient × unknown. It keeps no constant term, since none bears on a covariance."""

    coefficients: dict[Element, Fraction]

    def __add__(self, other: _Linear | Fraction) -> _Linear:
        ours, theirs = self.coefficients, _coefficients(other)
        return _Linear({key: ours.get(key, Fraction()) + theirs.get(key, 0) for key in ours | theirs})

    def __mul__(self, other: _Linear | Fraction) -> _Linear:
        factor = _constant(other)
        return _Linear({key: _constant(factor * value) for key, value in self.coefficients.items()})

    __radd__, __rmul__ = __add__, __mul__


def exact_covariance(bound: Bound, wanted: Sequence[Element]) -> Array | None:
    """Between these elements; None unless the model is small, linear, Gaussian and rational.

    The model says C u = b + noise(D) of its unknowns u, and D may be singular. The covariance of u is
    minus the last block of the inverse of [[D, C], [C', 0]] (Rao's inverse partitioned matrix method).
    """
    program = bound.program
    sizes = {name: math.prod(bound.layout.shape(name)) for name in program.variables}
    if sum(sizes.values()) > ELEMENTS or sum(sizes[name] for name in program.random) > RANDOM_ELEMENTS:
        return None
    families = (draw.distribution for name in program.random for draw in program.variables[name].draws)
    if bound.summary or bound.dataset.forecast or not all(each.normal or each.flat for each in families):
        return None
    try:
        model = _ExactModel(bound)
        equations, forms = list(model.equations()), [model.element(*each) for each in wanted]
        rows = [row for residual, _ in equations for row in residual]
        unknowns = list({key: None for form in rows + forms for key in _coefficients(form)})
        c, w = _matrix(rows, unknowns), _matrix(forms, unknowns)
        system = np.zeros((len(rows) + len(unknowns),) * 2, object)
        system[: len(rows), len(rows) :], system[len(rows) :, : len(rows)] = c, c.T
        start = 0
        for residual, cov in equations:
            block = slice(start, start + len(residual))
            system[block, block], start = cov, block.stop
        right = np.vstack([np.zeros((len(rows), len(forms)), object), w.T])
        return -right.T @ _solve(system, right)
    except (_Inexact, ZeroDivisionError, RecursionError):
        return None


class _ExactModel:
    """Each element as a fraction or a linear form, worked out when it is first read."""

    def __init__(self, bound: Bound) -> None:
        self.bound, self.layout, self.program = bound, bound.layout, bound.program
        self.known: dict[Element, Any] = {}
        self.definitions: dict[Element, tuple[Expr, Scope, int]] = {}  # with its place in that value
        self.draws: list[tuple[Draw, Scope, list[Element]]] = []
        for name in self.program.variables:
            for piece in _single_cases(self.layout.pieces(name)):
                statement, scope = piece.statement, scope_of(piece, self.layout)
                elements = [each for target in statement.targets for each in self._elements(target, piece)]
                if isinstance(statement, Define):
                    self.definitions |= {each: (statement.value, scope, k) for k, each in enumerate(elements)}
                elif isinstance(statement, Draw) and name == statement.targets[0].name:
                    self.draws.append((statement, scope, elements))

    def _elements(self, target: Ref, piece: Piece) -> list[Element]:
        places = places_of(piece, self.layout.axes(target.name))
        offsets = self._offsets(target.name, places, scope_of(piece, self.layout))
        return [(target.name, int(offset)) for offset in offsets.flat]

    def _offsets(self, name: str, places: Sequence[Place], scope: Scope) -> Array:
        shape = self.layout.shape(name)
        if math.prod(shape) > ELEMENTS:
            raise _Inexact
        picked = scope.take(np.arange(math.prod(shape)).reshape(1, *shape), places)
        return picked.reshape(shape[len(places) :])

    def equations(self) -> Iterator[tuple[list[Any], Array]]:
        """Linear forms, with the covariance of their noise. A flat prior says nothing."""
        for draw, scope, elements in self.draws:
            if draw.distribution.normal:
                values = np.array([self.element(*each) for each in elements], object)
                mean, var = (self.value(node, scope) for node in draw.operands)
                var = _each(_constant, var)
                cov = var if var.ndim == 2 else np.diag(np.broadcast_to(var, len(values)))
                yield list(values + -1 * np.ravel(mean)), cov
        for constraint in self.program.constraints:
            if constraint.indices or constraint.value is None:
                raise _Inexact
            left, right = (self.value(node, Scope()) for node in constraint.operands)
            yield from (([form], np.zeros((1, 1), int)) for form in np.ravel(left + -1 * right))
        for name in self.bound.observed:
            for offset in np.flatnonzero(np.isfinite(self.bound.evaluator.data(name))).tolist():
                if (name, offset) in self.definitions:
                    yield [self.element(name, offset)], np.zeros((1, 1), int)

    def element(self, name: str, offset: int) -> Any:
        if (name, offset) not in self.known:
            self.known[name, offset] = self._element(name, offset)
        return self.known[name, offset]

    def _element(self, name: str, offset: int) -> Any:
        if (name, offset) in self.definitions:
            node, scope, place = self.definitions[name, offset]
            values = np.ravel(self.value(node, scope))
            return values[place % len(values)]  # a number stands for each entry
        if name in self.program.random:
            datum = self.bound.evaluator.data(name).flat[offset] if name in self.bound.observed else np.nan
            if np.isnan(datum):
                return _Linear({(name, offset): Fraction(1)})
        elif name in self.layout.columns:
            datum = np.asarray(self.bound.evaluator.array(name)).flat[offset]
        else:
            raise _Inexact
        if (written := written_fractions(np.array([datum]))) is None:
            raise _Inexact
        return written[0]

    def value(self, node: Expr, scope: Scope) -> Any:
        """A fraction or a linear form, or an array of them."""
        match node:
            case ex.Number(value=number, shape=()):
                return number
            case Index():
                return Fraction(self.bound.evaluator.numbers(node, scope).item())
            case Ref(name=name):
                offsets = self._offsets(name, self.bound.evaluator.places(node, scope), scope)
                return _each(lambda offset: self.element(name, int(offset)), offsets)[()]
            case ex.Call(function="len" | "eye") | ex.IdentityMatrix():  # whole numbers are exact as floats
                return _each(Fraction, self.bound.evaluator.numbers(node, scope)[(0,) * (1 + scope.depth)])[
                    ()
                ]
            case ex.Add() | ex.Negate() | ex.Binary() | ex.Transpose() | ex.Vector(labels=None) | ex.Call():
                return _operation(node, [self.value(child, scope) for child in node.children()])
        raise _Inexact


def _operation(node: Expr, operands: list[Any]) -> Any:
    first, last = operands[0], operands[-1]
    match node:
        case ex.Add():
            return sum(operands)
        case ex.Negate():
            return -1 * first
        case ex.Transpose():
            return np.transpose(first) if node.rank else first
        case ex.Vector() if all(np.ndim(each) == node.rank - 1 for each in operands):
            return np.array(operands, object)
        case ex.Binary(op="*"):
            return _each(_short, first * last)[()]
        case ex.Binary(op="@") if np.ndim(first) and np.ndim(last):
            return _each(_short, first @ last)[()]
        case ex.Binary(op="/"):
            return _each(_short, first * (1 / _each(_constant, last)))[()]
        case ex.Binary(op="^") if not node.rank and _constant(last).denominator == 1 and abs(last) < 100:
            return _constant(_constant(first) ** last)
        case ex.Call(function="inv") if node.rank == 2:
            return _solve(_each(_constant, first), np.eye(len(first), dtype=object))
        case ex.Call(function="inv"):
            return 1 / _each(_constant, first)
        case ex.Call(function="diag"):
            return _each(lambda entry: Fraction() + entry, np.diag(first))
        case ex.Call(function="sum"):
            return sum(np.ravel(first))
        case ex.Call(function="mean"):
            return sum(np.ravel(first)) * Fraction(1, np.size(first))
    raise _Inexact


def _single_cases(pieces: Iterator[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        for positions in product(*piece.box):
            yield Piece(piece.statement, tuple(range(k, k + 1) for k in positions))


def _each(function: Any, values: Any) -> Array:
    return np.asarray(np.frompyfunc(function, 1, 1)(values), object)


def _coefficients(value: _Linear | Fraction) -> dict[Element, Fraction]:
    return value.coefficients if isinstance(value, _Linear) else {}


def _constant(value: _Linear | Fraction) -> Fraction:
    if isinstance(value, _Linear) or max(abs(value.numerator), value.denominator) > LARGEST:
        raise _Inexact
    return value


def _short(value: _Linear | Fraction) -> _Linear | Fraction:
    return value if isinstance(value, _Linear) else _constant(value)


def _matrix(forms: Sequence[Any], unknowns: Sequence[Element]) -> Array:
    entries = [_coefficients(form).get(key, 0) for form in forms for key in unknowns]
    return np.array(entries, object).reshape(len(forms), len(unknowns))


def _solve(matrix: Array, right: Array) -> Array:
    """By Gauss-Jordan elimination."""
    rows = _each(Fraction, np.hstack([matrix, right]))
    for k in range(len(rows)):
        pivots = k + np.flatnonzero(rows[k:, k])
        if not len(pivots):
            raise _Inexact
        rows[[k, pivots[0]]] = rows[[pivots[0], k]]
        filled = np.flatnonzero(rows[k])
        rows[k, filled] /= rows[k, k]
        for other in np.flatnonzero(rows[:, k]):
            if other != k:
                rows[other, filled] -= rows[other, k] * rows[k, filled]
    return rows[:, len(rows) :]
